from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..errors import RpcError, protocol_error
from .frames import ABORT, BEGIN, HEADER, HEADER_BYTES, SLOTS, OnFrame


@dataclass(slots=True)
class _Reassembly:
    header: tuple[int, int, int, int]
    body: memoryview
    filled: int = 0


def message_over_limit() -> RpcError:
    return protocol_error("a message is over the limit that it was told")


class Inbox:
    """Splits batches into frames, and puts large messages together again. It trusts no length."""

    def __init__(self, on_frame: OnFrame) -> None:
        self.on_frame = on_frame
        self.max_bytes = 0
        """The longest body of a frame that comes in pieces, checked before anything is allocated for it."""
        self.over_limit: Callable[[], RpcError] = message_over_limit
        self._slots: dict[int, _Reassembly] = {}
        self._is_open = True

    def read(self, batch: memoryview) -> None:
        end, size = 0, len(batch)
        while end < size and self._is_open:
            start = end + HEADER_BYTES
            if start > size:
                raise protocol_error("a batch ends within the header of a frame")
            length, kind, flags, method_id, call_id = HEADER.unpack_from(batch, end)
            end = start + length
            if end > size:
                raise protocol_error("a frame is longer than its batch")
            if BEGIN <= kind <= ABORT:
                self._read_piece(kind, method_id, batch[start:end])
            else:
                self.on_frame(kind, flags, method_id, call_id, batch[start:end].tobytes())

    def close(self) -> None:
        self._is_open = False
        self._slots.clear()

    def _read_piece(self, kind: int, slot: int, piece: memoryview) -> None:
        partial = self._slots.get(slot)
        if slot >= SLOTS or (partial is None) != (kind == BEGIN):
            raise protocol_error(f"a piece of a message does not fit what slot {slot} holds")
        if partial is None:
            self._slots[slot] = self._begin(piece)
        elif kind == ABORT:
            del self._slots[slot]
        else:
            end = partial.filled + len(piece)
            if end > len(partial.body):
                raise protocol_error("a message is longer than announced")
            partial.body[partial.filled : end] = piece
            partial.filled = end
            if end == len(partial.body):
                del self._slots[slot]
                self.on_frame(*partial.header, partial.body)

    def _begin(self, piece: memoryview) -> _Reassembly:
        if len(piece) < HEADER_BYTES:
            raise protocol_error("a large message begins without its header")
        length, kind, flags, method_id, call_id = HEADER.unpack_from(piece)
        if length > self.max_bytes:
            raise self.over_limit()
        # Unlike a bytearray it is not filled first, so its pages cost nothing until the bytes arrive.
        return _Reassembly((kind, flags, method_id, call_id), np.empty(length, np.uint8).data)
