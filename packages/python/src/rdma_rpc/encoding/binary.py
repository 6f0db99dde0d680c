"""Binary values, as every encoding takes and gives them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self, TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from ..errors import Data
from .faults import PayloadError, misfit

Array: TypeAlias = NDArray[np.generic]

# A message that came in pieces has memory of its own, which large arrays go on using. Any other is bytes.
Body: TypeAlias = bytes | memoryview

B = TypeVar("B", bound=Body)

_MAX_COPIED_BYTES = 64 * 1024


class Attachment:
    """Memory that a payload names, and that travels beside it."""

    nbytes: int


class WithSpans(bytes):
    """A body that names spans: attachments on the way out, and uint8 arrays on the way in."""

    spans: list[Data]

    @classmethod
    def of(cls, body: Body, spans: list[Data]) -> Self:
        message = cls(body)
        message.spans = spans
        return message


def spans_of(body: Body) -> Sequence[Data]:
    return body.spans if type(body) is WithSpans else ()


def with_spans_of(original: Body, body: B) -> B | WithSpans:
    """For a body that was cut from the original, or has grown around it."""
    return WithSpans.of(body, original.spans) if type(original) is WithSpans else body


def bytes_of_array(array: Array) -> memoryview:
    """Its elements, adjacent and little-endian."""
    if isinstance(array, np.ma.MaskedArray):
        raise PayloadError("it is a masked array, whose mask would be lost. Send array.filled()")
    if array.ndim != 1:
        advice = '{"shape": array.shape, "data": array.ravel()}'
        raise PayloadError(f"it has {array.ndim} dimensions, and a typed array has one. Send {advice}")
    return np.ascontiguousarray(array, array.dtype.newbyteorder("<")).view(np.uint8).data


def bytes_of(value: object) -> bytes:
    if isinstance(value, np.ndarray) and value.dtype == np.uint8:
        return bytes(bytes_of_array(value))
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    raise misfit(value, "bytes or a uint8 array")


def array_of_bytes(data: memoryview, dtype: np.dtype[np.generic]) -> Array:
    """Always writable. A small array is a copy, so that it does not keep a large message alive."""
    if len(data) % dtype.itemsize != 0:
        raise PayloadError(f"{len(data)} bytes are no whole number of {dtype} elements")
    array = np.frombuffer(data, dtype)
    return array.copy() if data.readonly or len(data) <= _MAX_COPIED_BYTES else array
