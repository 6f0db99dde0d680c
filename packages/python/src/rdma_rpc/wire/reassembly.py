from __future__ import annotations

from functools import cache

import numpy as np

from ..encoding.binary import LEAST_ATTACHMENT_BYTES, Array, Body, attach
from ..errors import protocol_error
from .frames import U32

# glibc maps and unmaps each block from this size on, until it has seen a larger one freed.
_GLIBC_LEAST_MAPPED_BYTES = 128 * 1024
# Just under the largest block by which glibc still adapts.
_GLIBC_BLOCK_BYTES = 31 * 2**20


@cache
def _prepare_for_bulk() -> None:
    """glibc returns freed arrays to the kernel, and the next ones fault every page in again, which costs more than
    their copy. It keeps twice the largest block that it has seen freed, so it is shown one, which is never touched.
    """
    np.empty(_GLIBC_BLOCK_BYTES, np.uint8)


class Reassembly:
    """A segmented message that is being joined: its head with the table of attachments, then each attachment."""

    def __init__(self, header: tuple[int, int, int, int], head_bytes: int, count: int, attached_bytes: int) -> None:
        if head_bytes + attached_bytes >= _GLIBC_LEAST_MAPPED_BYTES:
            _prepare_for_bulk()
        self.header = header
        self.received_bytes = 0
        self._head_bytes = head_bytes
        self._attached_bytes = attached_bytes
        # Unlike a bytearray it is not filled first, so its pages cost nothing until the bytes arrive.
        self._head = self._room = np.empty(head_bytes + count * U32.size, np.uint8).data
        self._missing_bytes = len(self._head) + attached_bytes
        # A span's place holds None.
        self._attachments: list[Array | None] = []
        self._lengths: list[int] | None = None

    def add(self, segment: memoryview) -> Body | None:
        """Returns the message once it is whole."""
        if len(segment) > self._missing_bytes:
            raise protocol_error("a message is longer than announced")
        self._missing_bytes -= len(segment)
        self.received_bytes += len(segment)
        while segment:
            count = min(len(segment), len(self._room))
            self._room[:count] = segment[:count]
            self._room, segment = self._room[count:], segment[count:]
            if not self._room:
                self._open_next_part()
        if self._missing_bytes > 0:
            return None
        head = self._head[: self._head_bytes]
        return attach(head, self._attachments, [], self._attached_bytes) if self._attachments else head

    def _open_next_part(self) -> None:
        if self._lengths is None:
            self._lengths = self._read_table()
        while not self._room and len(self._attachments) < len(self._lengths):
            length = self._lengths[len(self._attachments)]
            array = np.empty(length, np.uint8)
            self._attachments.append(array if length else None)
            self._room = array.data

    def _read_table(self) -> list[int]:
        lengths = [length for (length,) in U32.iter_unpack(self._head[self._head_bytes :])]
        if sum(lengths) != self._attached_bytes or any(0 < length < LEAST_ATTACHMENT_BYTES for length in lengths):
            raise protocol_error("a message's attachments do not have the lengths announced")
        return lengths
