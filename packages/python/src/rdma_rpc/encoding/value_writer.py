"""Writes value(). msgpack walks the value in C, and asks `_convert` about whatever is not exactly a type of its own."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import TypeAlias

import msgpack
import numpy as np

from ..memory.region import Region, write_reference
from . import extensions as ext
from .binary import LEAST_ATTACHMENT_BYTES, Attachment, bytes_of_array
from .faults import PayloadError, find_path, too_deep
from .nesting import CONTAINER_MARKERS, MAX_REUSED_BYTES, is_within_depth
from .tensors import ELEMENT_TYPES, OpenTensor, Tensor, name_of, open_tensor, pack_header

Attachments: TypeAlias = list[bytes | Attachment]

_KINDS = {it: kind for kind, dtype in reversed(ext.DTYPES.items()) for it in (dtype, dtype.newbyteorder())}
_NO_CULPRIT = object()


class BigInt(int):
    """An int that arrives in Node.js as a bigint, however small it is."""


@dataclass(slots=True)
class Binary:
    """A binary value of the kind that a struct's field demands."""

    kind: int
    data: bytes


def write_value(value: object, max_depth: int, attachments: Attachments | None = None) -> bytes:
    """Returns the head, and adds copies of large arrays to `attachments`. Without that list, the head holds them."""
    try:
        writer = _idle_writers.pop()
    except IndexError:
        writer = _Writer()
    writer.attachments = attachments
    count = len(attachments) if attachments else 0
    try:
        head: bytes = writer.packer.pack(value)
    except Exception as error:
        head = writer.recover(error, value, max_depth, count)
    writer.attachments = None
    length = len(head)
    if length > MAX_REUSED_BYTES:
        writer.renew_packer()
    _idle_writers.append(writer)
    if length > max_depth and head[0] in CONTAINER_MARKERS and not is_within_depth(head, max_depth):
        raise _find_too_deep(value, max_depth) or too_deep(max_depth)
    return head


def _find_too_deep(value: object, max_depth: int) -> PayloadError | None:
    path = find_path(value, _NO_CULPRIT, max_depth)
    return None if path is None else too_deep(max_depth).within(*path)


# ExtType's own constructor takes longer to check its arguments than msgpack takes to write them.
_extension = partial(tuple.__new__, msgpack.ExtType)


_SET_TAG = _extension((ext.CONSTANT, ext.SET))


class _Writer:
    """Serves one value at a time, so another thread, or user code that a conversion runs, takes another writer."""

    def __init__(self) -> None:
        self.attachments: Attachments | None = None
        self._culprit: object = None
        self.renew_packer()

    def renew_packer(self, unicode_errors: str | None = None) -> None:
        self.packer = msgpack.Packer(
            default=self._convert, strict_types=True, datetime=True, unicode_errors=unicode_errors
        )

    def recover(self, error: Exception, value: object, max_depth: int, attached_before: int) -> bytes:
        """Packs a value that holds a lone surrogate, and explains any other failure."""
        try:
            if not isinstance(error, UnicodeEncodeError):
                raise error
            del (self.attachments or [])[attached_before:]
            # An error handler makes msgpack copy every string, so the usual packer has none.
            self.renew_packer("surrogatepass")
            head: bytes = self.packer.pack(value)
            return head
        except PayloadError as fault:
            raise fault.within(*find_path(value, self._culprit, max_depth) or ()) from None
        except BufferError:
            raise PayloadError("it holds a memoryview whose bytes are not adjacent. Send bytes(view)") from None
        except (ValueError, TypeError, RuntimeError) as fault:
            # msgpack's own limit on nesting is what ends a cycle.
            raise _find_too_deep(value, max_depth) or PayloadError(f"it cannot be packed ({fault})") from None
        finally:
            # The error's traceback refers to this frame, and that cycle would keep the value's arrays from their pool.
            del error
            self.attachments = self._culprit = None
            self.renew_packer()

    def _convert(self, value: object) -> object:
        try:
            if isinstance(value, np.ndarray) and value.ndim == 1 and (kind := _KINDS.get(value.dtype)):
                return self._binary(kind, bytes_of_array(value))
            return self._convert_other(value)
        except PayloadError:
            self._culprit = value
            raise

    def _convert_other(self, value: object) -> object:
        if isinstance(value, tuple | list):
            return list(value)
        if isinstance(value, set | frozenset):
            return [_SET_TAG, *value]
        if isinstance(value, dict):
            return dict(value.items())
        if isinstance(value, Binary):
            return self._binary(value.kind, value.data)
        if isinstance(value, Attachment):
            return _extension((ext.ATTACHED, ext.KIND_AND_INDEX.pack(ext.BLOCK, self._attach(value))))
        if isinstance(value, Region):
            return _extension((ext.REGION, write_reference(value)))
        if isinstance(value, Tensor | OpenTensor) or hasattr(value, "__dlpack__"):
            return self._tensor(open_tensor(value))
        return _convert_scalar(value)

    def _binary(self, kind: int, data: bytes) -> object:
        if len(data) < LEAST_ATTACHMENT_BYTES or self.attachments is None:
            return _extension((kind, data))
        return _extension((ext.ATTACHED, ext.KIND_AND_INDEX.pack(kind, self._attach(data))))

    def _tensor(self, tensor: OpenTensor) -> object:
        elements = tensor.elements
        header = pack_header(tensor.name, elements.shape)
        data: bytes | Attachment
        data = elements if isinstance(elements, Attachment) else bytes_of_array(elements)
        if isinstance(data, bytes) and (len(data) < LEAST_ATTACHMENT_BYTES or self.attachments is None):
            return _extension((ext.TENSOR, header + data))
        return _extension((ext.ATTACHED_TENSOR, header + ext.INDEX.pack(self._attach(data))))

    def _attach(self, data: bytes | Attachment) -> int:
        if self.attachments is None:
            raise PayloadError("it is a moved array, which only an input, an output or an item can hold")
        self.attachments.append(data)
        return len(self.attachments) - 1


_idle_writers: list[_Writer] = []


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
