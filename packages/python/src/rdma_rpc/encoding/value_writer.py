"""Writes value(). msgpack walks the value in C, and asks `convert` about whatever is not exactly a type of its own."""

from __future__ import annotations

from datetime import datetime
from functools import partial

import msgpack
import numpy as np
from numpy import ndarray

from ..errors import Data
from ..memory.region import Region, write_reference
from . import extensions as ext
from .binary import LEAST_ATTACHMENT_BYTES, Attachment, Attachments, bytes_of_array
from .faults import NOTHING, PayloadError, find_path, too_deep
from .nesting import CONTAINER_MARKERS, MAX_REUSED_BYTES, is_within_depth
from .tensors import ELEMENT_TYPES, OpenTensor, Tensor, name_of, open_tensor, pack_header

_KINDS = {it: kind for kind, dtype in reversed(ext.DTYPES.items()) for it in (dtype, dtype.newbyteorder())}
# ExtType's own constructor takes longer to check its arguments than msgpack takes to write them.
_extension = partial(tuple.__new__, msgpack.ExtType)
_SET_TAG = _extension((ext.CONSTANT, ext.SET))


class BigInt(int):
    """An int that arrives in Node.js as a bigint, however small it is."""


class _Converter:
    attachments: Data
    latest: object

    def convert(self, value: object) -> object:
        self.latest = value
        if isinstance(value, ndarray) and value.ndim == 1 and (kind := _KINDS.get(value.dtype)):
            return binary_extension(kind, bytes_of_array(value), self.attachments)
        if isinstance(value, (tuple, list)):
            return list(value)
        if isinstance(value, (set, frozenset)):
            return [_SET_TAG, *value]
        if isinstance(value, dict):
            return dict(value.items())
        if isinstance(value, Attachment):
            return binary_extension(ext.BLOCK, value, self.attachments)
        if isinstance(value, Region):
            return _extension((ext.REGION, write_reference(value)))
        if isinstance(value, (Tensor, OpenTensor)) or hasattr(value, "__dlpack__"):
            tensor = open_tensor(value)
            data: Data = tensor.elements if isinstance(tensor.elements, Attachment) else bytes_of_array(tensor.elements)
            return binary_extension(ext.TENSOR, data, self.attachments, pack_header(tensor.name, tensor.elements.shape))
        return _convert_scalar(value)


# By their handler of text errors. Another thread, or user code that a conversion runs, takes another packer.
_idle_packers: dict[str | None, list[tuple[msgpack.Packer, _Converter]]] = {None: [], "surrogatepass": []}


def write_value(value: object, max_depth: int, attachments: Attachments, errors: str | None = None) -> bytes:
    """Returns the head, and adds spans and copies of large arrays to `attachments`."""
    try:
        packer, converter = _idle_packers[errors].pop()
    except IndexError:
        converter = _Converter()
        packer = msgpack.Packer(default=converter.convert, strict_types=True, datetime=True, unicode_errors=errors)
    converter.attachments, attached_before = attachments, len(attachments)
    try:
        head: bytes = packer.pack(value)
    except PayloadError as error:
        raise error.within(*find_path(value, converter.latest, max_depth) or ()) from None
    except BufferError:
        raise PayloadError("it holds a memoryview whose bytes are not adjacent. Send bytes(view)") from None
    except (ValueError, TypeError, RuntimeError) as error:
        if isinstance(error, UnicodeEncodeError) and errors is None:
            # An error handler makes msgpack copy every string, so only a value with a lone surrogate gets one.
            del attachments[attached_before:]
            return write_value(value, max_depth, attachments, "surrogatepass")
        # msgpack's own limit on nesting is what ends a cycle.
        raise _find_too_deep(value, max_depth) or PayloadError(f"it cannot be packed ({error})") from None
    if len(head) <= MAX_REUSED_BYTES:
        converter.attachments = converter.latest = None
        _idle_packers[errors].append((packer, converter))
    if len(head) > max_depth and head[0] in CONTAINER_MARKERS and not is_within_depth(head, max_depth):
        raise _find_too_deep(value, max_depth) or too_deep(max_depth)
    return head


def _find_too_deep(value: object, max_depth: int) -> PayloadError | None:
    path = find_path(value, NOTHING, max_depth)
    return None if path is None else too_deep(max_depth).within(*path)


def binary_extension(kind: int, data: bytes | Attachment, attachments: Attachments, header: bytes = b"") -> object:
    """Only a tensor has a header, which takes the place of an attachment's binary kind."""
    if isinstance(data, bytes) and len(data) < LEAST_ATTACHMENT_BYTES:
        return _extension((kind, header + data))
    attachments.append(data)
    index = ext.INDEX.pack(len(attachments) - 1)
    return _extension((ext.ATTACHED_TENSOR, header + index) if header else (ext.ATTACHED, kind.to_bytes() + index))


def _convert_scalar(value: object) -> object:
    """Subclasses, numpy's scalars, and integers beyond 64 bits."""
    if isinstance(value, float | np.floating):
        return float(value)
    if isinstance(value, int):
        if not isinstance(value, BigInt) and -(2**63) <= value < 2**64:
            return int(value)
        return _extension((ext.BIGINT, value.to_bytes((value + (value < 0)).bit_length() // 8 + 1, "big", signed=True)))
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes | bytearray):
        return bytes(memoryview(value))
    if isinstance(value, np.generic) and name_of(value.dtype) in ELEMENT_TYPES:
        return value.item()
    if isinstance(value, datetime):
        seconds, milliseconds = divmod(milliseconds_of(value), 1000)
        return msgpack.Timestamp(seconds, milliseconds * 10**6)
    advice = "Send a dict, a list or another plain value"
    raise PayloadError(f"it is of the type {type(value).__name__}, and only data can travel. {advice}")


def milliseconds_of(moment: datetime) -> int:
    if moment.utcoffset() is None:
        raise PayloadError("it is a datetime without a time zone. Give it one, as datetime.now(UTC) does")
    since = moment - ext.EPOCH
    return (since.days * 86_400 + since.seconds) * 1000 + since.microseconds // 1000
