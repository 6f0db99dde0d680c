"""Reads the extensions that need nothing but their own bytes."""

from __future__ import annotations

from codecs import utf_16_le_decode

import numpy as np

from ..errors import Data
from ..memory.region import read_reference
from . import extensions as ext
from .faults import PayloadError
from .tensors import shape_bytes, unpack_header

_MAX_SAFE_INTEGER = 2**53


def read_extension(code: int, data: bytes) -> Data:
    """An array gets a bytearray of its own, which is quicker to make than numpy's copy."""
    if (dtype := ext.DTYPES.get(code)) is not None:
        return np.frombuffer(bytearray(data), dtype)
    if code == ext.LATIN1:
        return data.decode("latin-1")
    if code == ext.UTF16:
        return utf_16_le_decode(data, "surrogatepass", True)[0]
    if code == ext.CONSTANT and data == ext.UNDEFINED:
        return None
    if code == ext.NUMBERS and data[0] in ext.NUMBERS_KINDS:
        numbers = np.frombuffer(data, ext.DTYPES[data[0]], offset=1)
        return _list_floats(numbers) if numbers.dtype.kind == "f" else numbers.tolist()
    if code == ext.TENSOR:
        name, shape, end = unpack_header(data)
        return shape_bytes(np.frombuffer(bytearray(data[end:]), np.uint8), name, shape)
    if code == ext.BIGINT and data:
        return int.from_bytes(data, "big", signed=True)
    if code in ext.BYTES_KINDS:
        return data
    if code == ext.CONSTANT and data == ext.INVALID_DATE:
        raise bad_date()
    if code == ext.REGION:
        return read_reference(data)
    raise ValueError(f"it holds an unknown extension of type {code}")


def _list_floats(floats: Data) -> Data:
    """JavaScript has one type of number, and a whole one is an int here."""
    with np.errstate(invalid="ignore"):
        is_whole = floats == np.trunc(floats)
    if not np.count_nonzero(is_whole):
        return floats.tolist()
    wholes = floats[is_whole]
    is_whole[is_whole] = (abs(wholes) <= _MAX_SAFE_INTEGER) & ((wholes != 0) | ~np.signbit(wholes))
    numbers = floats.astype(object)
    numbers[is_whole] = floats[is_whole].astype(np.int64)
    return numbers.tolist()


def bad_date() -> PayloadError:
    return PayloadError("it is a Date that is invalid, or outside Python's years 1 to 9999")
