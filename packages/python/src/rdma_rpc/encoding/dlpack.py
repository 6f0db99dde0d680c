"""Views the memory of a DLPack tensor. numpy's own from_dlpack knows neither bfloat16 nor float8."""

from __future__ import annotations

import ctypes
import sys

import numpy as np

from ..errors import Data
from .binary import Array
from .faults import PayloadError

# The CPU, and host memory that CUDA or ROCm has pinned.
_HOST_DEVICES = (1, 3, 11)
_TYPE_CODES = {0: "int{}", 1: "uint{}", 2: "float{}", 4: "bfloat{}", 5: "complex{}", 6: "bool"}
_TYPE_CODES |= {10: "float8_e4m3fn", 12: "float8_e5m2"}
# Where the tensor starts in each kind of capsule.
_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 32}

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class _DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Export:
    """The base of the array. The capsule is never consumed, so its destructor frees the tensor when the array goes."""

    def __init__(self, capsule: object, tensor: _DLTensor) -> None:
        size = tensor.bits // 8
        self.capsule = capsule
        self.__array_interface__ = {
            "version": 3,
            "typestr": f"=u{size}",
            "shape": tuple(tensor.shape[: tensor.ndim]),
            "strides": tuple(size * it for it in tensor.strides[: tensor.ndim]) if tensor.strides else None,
            # An empty tensor may have no memory, but numpy takes a null pointer for a missing one.
            "data": (tensor.data + tensor.byte_offset or size, True),
        }


def view_dlpack(source: Data) -> tuple[str, Array]:
    """The name of the element type, and the elements as unsigned integers of their size."""
    try:
        if source.__dlpack_device__()[0] not in _HOST_DEVICES:
            raise PayloadError("it is a tensor on a GPU or another device. Copy it to the host, as tensor.cpu() does")
        name, source = _prepare_torch(source)
        try:
            capsule = source.__dlpack__(max_version=(1, 0))
        except TypeError:
            capsule = source.__dlpack__()
        kind = _name_of(capsule)
        tensor = _DLTensor.from_address(_pointer_of(capsule, kind) + _OFFSETS[kind])
        name = name or _TYPE_CODES.get(tensor.code, f"DLPack's type {tensor.code}").format(tensor.bits)
        if tensor.lanes != 1 or tensor.bits not in (8, 16, 32, 64):
            raise PayloadError(f"no tensor of {name} can travel. Convert it to another type")
        return name, np.asarray(_Export(capsule, tensor))
    except PayloadError:
        raise
    except Exception as error:
        raise PayloadError(f"it cannot be read through DLPack ({error}). Send a dense tensor on the CPU") from None


def _prepare_torch(source: Data) -> tuple[str | None, Data]:
    """torch exports no tensor that needs a gradient, drops a pending negation, and may lack bool and float8."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(source, torch.Tensor):
        return None, source
    source = source.detach().resolve_neg()
    if source.element_size() > 1 or source.is_quantized:
        return None, source
    return str(source.dtype).removeprefix("torch."), source.view(torch.uint8)
