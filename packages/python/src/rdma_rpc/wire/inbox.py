from __future__ import annotations

from collections.abc import Callable

from ..encoding.binary import LEAST_ATTACHMENT_BYTES
from ..errors import RpcError, protocol_error
from .frames import ABORT, BEGIN, BEGIN_BODY, HAS_SPANS, HEADER, HEADER_BYTES, SEGMENT, SLOTS, OnFrame
from .reassembly import Reassembly

# As many as a connection can have grants for.
_MAX_SPANS = 65_536


def message_over_limit() -> RpcError:
    return protocol_error("a message is over the limit that it was told")


class Inbox:
    """Splits batches into frames, and joins segmented messages. It trusts no length."""

    def __init__(self, on_frame: OnFrame) -> None:
        self.on_frame = on_frame
        self.max_bytes = 0
        """The longest segmented message, checked before anything is allocated for it."""
        self.over_limit: Callable[[], RpcError] = message_over_limit
        self._slots: dict[int, Reassembly] = {}
        self._is_open = True

    @property
    def held_bytes(self) -> int:
        """What has arrived of the messages that are not whole yet."""
        return sum(partial.received_bytes for partial in self._slots.values()) if self._slots else 0

    def read(self, batch: memoryview) -> None:
        end, size = 0, len(batch)
        unpack_header = HEADER.unpack_from
        while end < size and self._is_open:
            start = end + HEADER_BYTES
            if start > size:
                raise protocol_error("a batch ends within the header of a frame")
            length, kind, flags, method_id, call_id = unpack_header(batch, end)
            end = start + length
            if end > size:
                raise protocol_error("a frame is longer than its batch")
            if BEGIN <= kind <= ABORT:
                self._read_slot_frame(kind, method_id, batch[start:end])
            else:
                self.on_frame(kind, flags, method_id, call_id, batch[start:end].tobytes())

    def close(self) -> None:
        self._is_open = False
        self._slots.clear()

    def fill(self, slot: int, segment: memoryview) -> None:
        partial = self._slots.get(slot)
        if partial is None:
            raise _misfit(slot)
        body = partial.add(segment)
        if body is not None:
            del self._slots[slot]
            self.on_frame(*partial.header, body)

    def _read_slot_frame(self, kind: int, slot: int, body: memoryview) -> None:
        if kind == SEGMENT:
            self.fill(slot, body)
        elif slot >= SLOTS or (slot in self._slots) == (kind == BEGIN):
            raise _misfit(slot)
        elif kind == BEGIN:
            self._slots[slot] = self._begin(body)
        else:
            del self._slots[slot]

    def _begin(self, body: memoryview) -> Reassembly:
        if len(body) < BEGIN_BODY.size:
            raise protocol_error("a segmented message begins without its header")
        head_bytes, kind, flags, method_id, call_id, count, attached_bytes = BEGIN_BODY.unpack_from(body)
        if head_bytes + 4 * count + attached_bytes > self.max_bytes:
            raise self.over_limit()
        most = attached_bytes // LEAST_ATTACHMENT_BYTES + (_MAX_SPANS if flags & HAS_SPANS else 0)
        if count > most or (count == 0 and (head_bytes == 0 or attached_bytes > 0)):
            raise protocol_error("a segmented message announces parts that it cannot have")
        return Reassembly((kind, flags, method_id, call_id), head_bytes, count, attached_bytes)


def _misfit(slot: int) -> RpcError:
    return protocol_error(f"a segment does not fit what slot {slot} holds")
