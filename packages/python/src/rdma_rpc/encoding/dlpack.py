"""Views the memory of a DLPack tensor. numpy's own from_dlpack knows neither bfloat16 nor float8."""

from __future__ import annotations

import ctypes
import struct
import sys
from types import SimpleNamespace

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
_DL_TENSOR = struct.Struct("P8xiBBHPPQ")

_name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
_pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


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
        return _view_capsule(capsule, name)
    except PayloadError:
        raise
    except Exception as error:
        raise PayloadError(f"it cannot be read through DLPack ({error}). Send a dense tensor on the CPU") from None


def _view_capsule(capsule: object, name: str | None) -> tuple[str, Array]:
    kind = _name_of(capsule)
    tensor = ctypes.string_at(_pointer_of(capsule, kind) + _OFFSETS[kind], _DL_TENSOR.size)
    data, rank, code, bits, lanes, shape_at, strides_at, offset = _DL_TENSOR.unpack(tensor)
    name = name or _TYPE_CODES.get(code, f"DLPack's type {code}").format(bits)
    if lanes != 1 or bits not in (8, 16, 32, 64):
        raise PayloadError(f"no tensor of {name} can travel. Convert it to another type")
    int64s_at, size = (ctypes.c_int64 * rank).from_address, bits // 8
    strides = tuple(size * stride for stride in int64s_at(strides_at)) if strides_at else None
    layout = {"version": 3, "typestr": f"=u{size}", "shape": tuple(int64s_at(shape_at)), "strides": strides}
    # An empty tensor may have no memory, but numpy takes a null pointer for a missing one.
    layout["data"] = data + offset or size, True
    # The capsule is never consumed, so its destructor frees the tensor when the array goes.
    return name, np.asarray(SimpleNamespace(__array_interface__=layout, capsule=capsule))


def _prepare_torch(source: Data) -> tuple[str | None, Data]:
    """torch exports no tensor that needs a gradient, drops a pending negation, and may lack bool and float8."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(source, torch.Tensor):
        return None, source
    source = source.detach().resolve_neg()
    if source.element_size() > 1 or source.is_quantized:
        return None, source
    return str(source.dtype).removeprefix("torch."), source.view(torch.uint8)
