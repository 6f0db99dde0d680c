"""What the flat layout and the record layout share: the checks of what is sent."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from datetime import datetime

import numpy as np

from ..errors import Data
from .binary import Array
from .faults import PayloadError, misfit
from .schema_types import ARRAYS, SCALARS
from .value_writer import milliseconds_of


def pack_scalar(kind: str, value: object) -> bytes:
    if kind == "date":
        if not isinstance(value, datetime):
            raise misfit(value, "a datetime")
        value = milliseconds_of(value)
    elif (kind == "bool") != isinstance(value, bool | np.bool_):
        raise misfit(value, f"of the type {kind}")
    try:
        return SCALARS[kind].pack(value)
    except (struct.error, OverflowError, TypeError):
        if isinstance(value, int | float | np.number):
            raise PayloadError(f"it is a number that does not fit {kind}") from None
        raise misfit(value, f"a number ({kind})") from None


def encode_text(value: object, codec: str) -> bytes:
    if not isinstance(value, str):
        raise misfit(value, "a str")
    try:
        return value.encode(codec)
    except UnicodeEncodeError:
        raise PayloadError("it holds a lone surrogate") from None


def check_array(kind: str, value: object) -> Array:
    dtype = ARRAYS[kind]
    if not isinstance(value, np.ndarray):
        raise misfit(value, f"an array of {dtype}")
    if (value.dtype.kind, value.dtype.itemsize) != (dtype.kind, dtype.itemsize):
        raise PayloadError(f"it must be an array of {dtype}, but is one of {value.dtype}. Convert it with astype()")
    return value


def check_mapping(value: object) -> Mapping[Data, object]:
    if not isinstance(value, Mapping):
        raise misfit(value, "a dict")
    return value
