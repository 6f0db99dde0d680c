from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable

from ..encoding.binary import WithAttachments, WithSpans, attachments_of, size_of
from ..errors import Data, RpcError, exhausted
from ..links.link import Link
from .frames import ABORT, BEGIN, BEGIN_BODY, HAS_SPANS, HEADER, HEADER_BYTES, ONEWAY, SEGMENT, SLOTS, U32, WITHDRAW

# Roughly the heap that a frame in a lane takes beside its bytes.
_FRAME_OVERHEAD_BYTES = 64
# Past this much in small frames, streams stop pulling their sources.
_HIGH_WATER_BYTES = 256 * 1024
# A link that always has room must not keep the event loop from its other work.
_BATCHES_IN_A_TURN = 16
_SEGMENTED = {WithAttachments, WithSpans}
_pack_header = HEADER.pack


class _Lane:
    """A segmented message, and the later frames of its call, which must not overtake it."""

    def __init__(self) -> None:
        self.frames: deque[tuple[int, bytes, int, int]] = deque()
        """The type, the body, the flags and the method id."""
        self.slot: int | None = None
        self.parts: deque[memoryview] = deque()
        """What is left of the first message, once it has begun."""


class Outbox:
    """Joins small frames into batches, and cuts large ones up so that the others pass between their segments."""

    def __init__(self, link: Link, max_queued_bytes: int, on_empty: Callable[[], None]) -> None:
        self._link = link
        self._max_batch_bytes = link.max_batch_bytes
        self._max_body_bytes = link.max_batch_bytes - HEADER_BYTES
        self.max_queued_bytes = max_queued_bytes
        self.queued_bytes = 0
        """Above `max_queued_bytes`, new calls and replies fail."""
        self._on_empty = on_empty
        self._batches: deque[bytes] = deque()
        # The batch that is being filled.
        self._parts: list[bytes | memoryview] = []
        self._room = link.max_batch_bytes
        # By call id, in the order of their turns.
        self._lanes: dict[int, _Lane] = {}
        self._lane_bytes = 0
        self._batches_until_segment = 0
        self._free_slots = list(range(SLOTS))
        self._is_blocked = False
        self._is_scheduled = False
        self._is_open = True
        self._progress = asyncio.Event()
        self.sent_bytes = 0
        self.sends = 0
        self.stalls = 0

    @property
    def is_empty(self) -> bool:
        return not (self._parts or self._batches or self._lanes)

    def over_limit(self) -> RpcError:
        limit = f"{self.max_queued_bytes:,} bytes (max_queued_bytes)"
        return exhausted(f"What waits to be sent to {self._link.address} is over {limit}. The peer is slow or stalled.")

    def post(self, kind: int, call_id: int = 0, body: bytes = b"", flags: int = 0, method_id: int = 0) -> None:
        """It leaves at the next flush, and at the latest in the next turn of the event loop."""
        self.add(kind, call_id, body, flags, method_id)
        self.flush_soon()

    def add(self, kind: int, call_id: int, body: Data, flags: int = 0, method_id: int = 0) -> None:
        """A flush must follow. `body` is bytes, or a view for a segment."""
        if not self._is_open:
            return
        length = len(body)
        size = HEADER_BYTES + length
        # The types above `oneway`, such as credit and pings, belong to no call's order.
        if (call_id in self._lanes and kind <= ONEWAY) or size > self._max_batch_bytes or type(body) in _SEGMENTED:
            self._lanes.setdefault(call_id, _Lane()).frames.append((kind, body, flags, method_id))
            self._count_lanes(size_of(body) + _FRAME_OVERHEAD_BYTES)
            return
        if size > self._room:
            self._seal()
        self._parts += _pack_header(length, kind, flags, method_id, call_id), body
        self._room -= size
        self.queued_bytes += size

    def withdraw(self, call_id: int) -> None:
        """Gives up the large frame of a call that is over, with all behind it."""
        lane = self._lanes.pop(call_id, None)
        if lane is None:
            return
        self._count_lanes(-sum(size_of(body) + _FRAME_OVERHEAD_BYTES for _, body, _, _ in lane.frames))
        if lane.slot is not None:
            self.post(ABORT, method_id=lane.slot)
            self._free_slots.append(lane.slot)
        if any(type(body) is WithSpans for _, body, _, _ in lane.frames):
            self.post(WITHDRAW, call_id)

    def is_behind(self, call_id: int) -> bool:
        return call_id in self._lanes or self.queued_bytes - self._lane_bytes > _HIGH_WATER_BYTES

    async def progress(self) -> None:
        self._progress.clear()
        await self._progress.wait()

    def flush_soon(self) -> None:
        if not self._is_scheduled and not self._is_blocked:
            self._is_scheduled = True
            self._link.loop.call_soon(self._on_turn)

    def flush(self) -> None:
        if self._is_blocked:
            return
        for _ in range(_BATCHES_IN_A_TURN):
            if not (self._parts or self._batches or self._lanes):
                self._on_empty()
                break
            batch = self._next_batch()
            if not self._link.send(batch):
                self._is_blocked = True
                self.stalls += 1
                break
            # A link that fails in `send` closes the outbox.
            if not self._is_open:
                return
            self._batches.popleft()
            self._batches_until_segment -= 1
            self.queued_bytes -= len(batch)
            self.sent_bytes += len(batch)
            self.sends += 1
        else:
            self.flush_soon()
        self._progress.set()

    def on_writable(self) -> None:
        self._is_blocked = False
        self.flush()

    def close(self, flushes: bool) -> None:
        """If it `flushes`, the small frames for which the link has room still leave."""
        self._lanes.clear()
        if flushes:
            self.flush()
        self._is_open = False
        self._is_blocked = True
        self._batches.clear()
        self._parts.clear()
        self.queued_bytes = self._lane_bytes = 0
        self._progress.set()

    def _on_turn(self) -> None:
        self._is_scheduled = False
        self.flush()

    def _count_lanes(self, size: int) -> None:
        self._lane_bytes += size
        self.queued_bytes += size

    def _seal(self) -> None:
        self._batches.append(b"".join(self._parts))
        self._parts.clear()
        self._room = self._max_batch_bytes

    def _next_batch(self) -> bytes:
        """The batch stays first in line until the link has taken it."""
        # One segment at a time waits in line like any frame, so neither kind starves the other.
        if self._lanes and self._batches_until_segment <= 0:
            self._cut_segment()
            self._batches_until_segment = len(self._batches) + 1
        if not self._batches:
            self._seal()
        return self._batches[0]

    def _cut_segment(self) -> None:
        """Takes a lane out for its turn, so that `add` lets its frames pass, and puts it back last."""
        call_id = next(key for key, lane in self._lanes.items() if lane.slot is not None or self._free_slots)
        lane = self._lanes.pop(call_id)
        kind, body, flags, method_id = lane.frames[0]
        if type(body) not in _SEGMENTED and len(body) <= self._max_body_bytes:
            self.add(kind, call_id, body, flags, method_id)
        else:
            slot = self._begin(lane, call_id) if lane.slot is None else lane.slot
            part = lane.parts.popleft()
            self.add(SEGMENT, 0, part[: self._max_body_bytes], 0, slot)
            if len(part) > self._max_body_bytes:
                lane.parts.appendleft(part[self._max_body_bytes :])
            if not lane.parts:
                self._free_slots.append(slot)
                lane.slot = None
        if not lane.parts:
            lane.frames.popleft()
            self._count_lanes(-size_of(body) - _FRAME_OVERHEAD_BYTES)
        if lane.frames:
            self._lanes[call_id] = lane

    def _begin(self, lane: _Lane, call_id: int) -> int:
        kind, body, flags, method_id = lane.frames[0]
        attachments = attachments_of(body)
        table = b"".join(U32.pack(len(part) if isinstance(part, bytes) else 0) for part in attachments)
        parts = [body + table, *(part for part in attachments if isinstance(part, bytes))]
        lane.parts.extend(map(memoryview, parts))
        lane.slot = self._free_slots.pop()
        header = len(body), kind, flags | HAS_SPANS * (type(body) is WithSpans), method_id, call_id
        self.add(BEGIN, 0, BEGIN_BODY.pack(*header, len(attachments), size_of(body) - len(body)), 0, lane.slot)
        return lane.slot
