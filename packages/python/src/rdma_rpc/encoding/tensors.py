"""Tensors: what a program may send as one, and the numpy array that arrives."""

from __future__ import annotations

import importlib
import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np

from .binary import Array, Attachment
from .dlpack import view_dlpack
from .faults import PayloadError, misfit

# In the order of their numbers on the wire. numpy has the first twelve, and ml_dtypes the others.
_INTEGERS = tuple(f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("u", ""))
_OF_NUMPY = ("bool", *_INTEGERS, "float16", "float32", "float64")
ELEMENT_TYPES = (*_OF_NUMPY, "bfloat16", "float8_e4m3fn", "float8_e5m2")
MAX_RANK = 64
MAX_LENGTH = 2**32 - 1


class Tensor:
    """Sends a numpy array, a DLPack tensor or what move() returns as a Tensor, whatever its rank.

    Python receives a tensor as a numpy array.
    """

    def __init__(self, array: object) -> None:
        self.array = array
        try:
            open_tensor(self)
        except PayloadError as error:
            raise error.as_rpc_error("INVALID_ARGUMENT", "Cannot make a Tensor of this") from None


@dataclass(slots=True)
class OpenTensor:
    name: str
    """Of the element type."""
    elements: Array | Attachment
    """In their shape, as any type of the right size."""


def open_tensor(value: object) -> OpenTensor:
    """Nothing is copied."""
    if isinstance(value, OpenTensor):
        return value
    if isinstance(value, Tensor):
        return open_tensor(value.array)
    elements: Array | Attachment
    if isinstance(value, (np.ndarray, np.generic)):
        name, elements = name_of(value.dtype), np.asanyarray(value)
    elif isinstance(value, Attachment) and value.dtype.isnative:
        name, elements = name_of(value.dtype), value
    elif hasattr(value, "__dlpack__"):
        name, elements = view_dlpack(value)
    else:
        raise misfit(value, "a numpy array or a DLPack tensor")
    if name not in ELEMENT_TYPES:
        raise PayloadError(f"no tensor of {name} can travel. Convert it with astype() or tolist()")
    if len(elements.shape) > MAX_RANK or max((0, *elements.shape)) > MAX_LENGTH:
        raise PayloadError(f"a tensor has at most {MAX_RANK} dimensions, of at most {MAX_LENGTH:,} each")
    return OpenTensor(name, elements)


@cache
def name_of(dtype: np.dtype[np.generic]) -> str:
    """numpy takes microseconds to work a name out."""
    return dtype.name


def check_tensor(tensor: OpenTensor, name: str, dims: Sequence[int] | None) -> None:
    """As in a description, "any" and -1 stand for any type and length. None is any rank."""
    shape = tensor.elements.shape
    fits_shape = dims is None or (
        len(dims) == len(shape) and all(it in (-1, length) for it, length in zip(dims, shape, strict=True))
    )
    if not fits_shape or name not in ("any", tensor.name):
        raise PayloadError(f"it must be {_describe(name, dims)}, but is {_describe(tensor.name, shape)}")


def _describe(name: str, dims: Sequence[int] | None) -> str:
    lengths = ", ".join("any" if length < 0 else str(length) for length in dims or ())
    return f"a tensor{'' if name == 'any' else f' of {name}'}{'' if dims is None else f' with dims [{lengths}]'}"


def pack_header(name: str, shape: Sequence[int]) -> bytes:
    return struct.pack(f"<BB{len(shape)}I", ELEMENT_TYPES.index(name), len(shape), *shape)


def unpack_header(data: bytes) -> tuple[str, tuple[int, ...], int]:
    """The element type, the shape, and where the header ends."""
    return ELEMENT_TYPES[data[0]], struct.unpack_from(f"<{data[1]}I", data, 2), 2 + 4 * data[1]


def shape_bytes(data: Array, name: str, shape: tuple[int, ...]) -> Array:
    """Views an array of bytes as a tensor."""
    dtype = _dtype_of(name)
    if len(data) != math.prod(shape) * dtype.itemsize:
        raise PayloadError(f"{len(data):,} bytes are not the data of {_describe(name, shape)}")
    if name == "bool":
        # JavaScript may write any number for true, but numpy and torch count on 1.
        np.minimum(data, 1, out=data)
    try:
        return data.view(dtype).reshape(shape)
    except ValueError as error:
        raise PayloadError(f"numpy cannot hold {_describe(name, shape)} ({error})") from None


def _dtype_of(name: str) -> np.dtype[np.generic]:
    try:
        return np.dtype(name if name in _OF_NUMPY else getattr(importlib.import_module("ml_dtypes"), name))
    except ImportError:
        problem = f"it is a tensor of {name}, which numpy holds only with the package ml_dtypes"
        raise PayloadError(f"{problem}. Install that, or have the sender convert it to float32") from None
