"""Binary values, as every encoding takes and gives them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias, TypeVar

import numpy as np
from numpy import ndarray
from numpy.typing import NDArray

from ..errors import Data
from .faults import PayloadError, misfit

Array: TypeAlias = NDArray[np.generic]

Body: TypeAlias = bytes | memoryview

B = TypeVar("B", bound=Body)

# A shorter array costs less as a part of the head.
LEAST_ATTACHMENT_BYTES = 16 * 1024
# A mapped file or a broadcast array may be far larger than memory, so it is refused before it is copied.
_MAX_ARRAY_BYTES = 2**31


class Attachment:
    """Memory that a payload names, and that travels beside it."""

    nbytes: int
    dtype: np.dtype[np.generic]
    shape: tuple[int, ...]


Attachments: TypeAlias = list[bytes | Attachment]


class WithAttachments(bytes):
    """A message's head, with the attachments that it names by index.

    On the way out, an attachment is a span or `bytes`. On the way in, each is a writable uint8 array of its own.
    """

    attachments: list[Data]
    spans: list[Data]
    attached_bytes: int
    """Without the spans."""


class WithSpans(WithAttachments):
    """A message that cannot leave until the peer has taken its spans."""


def attach(head: Body, attachments: list[Data], spans: list[Data], attached_bytes: int) -> WithAttachments:
    body = WithSpans(head) if spans else WithAttachments(head)
    body.attachments, body.spans, body.attached_bytes = attachments, spans, attached_bytes
    return body


def outgoing(head: bytes, attachments: Attachments) -> bytes:
    """What an encoder returns. Each of the `bytes` has at least LEAST_ATTACHMENT_BYTES."""
    if not attachments:
        return head
    spans = [attachment for attachment in attachments if isinstance(attachment, Attachment)]
    return attach(head, attachments, spans, sum(len(part) for part in attachments if isinstance(part, bytes)))


def attachments_of(body: Body) -> Sequence[Data]:
    return body.attachments if isinstance(body, WithAttachments) else ()


def size_of(body: Body) -> int:
    """What `max_message_bytes` bounds."""
    return len(body) + body.attached_bytes if isinstance(body, WithAttachments) else len(body)


def with_attachments_of(original: Body, head: B) -> B | WithAttachments:
    """For a head that was cut from the original, or has grown around it."""
    if not isinstance(original, WithAttachments):
        return head
    return attach(head, original.attachments, original.spans, original.attached_bytes)


def bytes_of_array(array: Array) -> bytes:
    """A copy of its elements, row-major and little-endian."""
    if type(array) is not ndarray and isinstance(array, np.ma.MaskedArray):
        raise PayloadError("it is a masked array, whose mask would be lost. Send array.filled()")
    if array.nbytes > _MAX_ARRAY_BYTES:
        problem = f"it takes {array.nbytes:,} bytes, more than any message can. Stream it in parts"
        raise PayloadError(problem, is_limit=True)
    if array.dtype.byteorder == ">" or not array.flags.c_contiguous:
        # tobytes() would gather the elements several times more slowly.
        array = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
    return array.tobytes()


def bytes_of(value: object) -> bytes:
    if isinstance(value, ndarray) and value.dtype == np.uint8 and value.ndim == 1:
        return bytes_of_array(value)
    if isinstance(value, (bytes, bytearray, memoryview)):
        return bytes(value)
    raise misfit(value, "bytes or a uint8 array of one dimension")
