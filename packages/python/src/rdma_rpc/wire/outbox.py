from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable

from ..encoding.binary import WithAttachments, WithSpans, attachments_of, size_of
from ..errors import RpcError, exhausted
from ..links.link import Link
from .frames import ABORT, BEGIN, HAS_SPANS, HEADER, HEADER_BYTES, ONEWAY, SEGMENT, SLOTS, U32, WITHDRAW

# Roughly the heap that a waiting frame takes beside its bytes.
_FRAME_OVERHEAD_BYTES = 64
# Past this much in small frames, streams stop pulling their sources.
_HIGH_WATER_BYTES = 256 * 1024
# A link that always has room must not keep the event loop from its other work.
_BATCHES_IN_A_TURN = 16


class _Lane:
    """A segmented message, and the later frames of its call, which must not overtake it."""

    def __init__(self, call_id: int) -> None:
        self.call_id = call_id
        self.frames: deque[tuple[bytes, bytes]] = deque()
        self.slot: int | None = None
        self.parts: deque[memoryview] = deque()
        """What is left of the first message, once it has begun."""


class Outbox:
    """Joins small frames into batches, and cuts large ones up so that the others pass between their segments."""

    def __init__(self, link: Link, max_queued_bytes: int, on_empty: Callable[[], None]) -> None:
        self._link = link
        self._max_batch_bytes = link.max_batch_bytes
        self._max_queued_bytes = max_queued_bytes
        self._on_empty = on_empty
        self._frames: deque[bytes] = deque()
        self._frame_bytes = 0
        # By call id, in the order of their turns.
        self._lanes: dict[int, _Lane] = {}
        self._lane_bytes = 0
        self._frames_until_segment = 0
        self._free_slots = list(range(SLOTS))
        self._refused_batch = b""
        self._is_blocked = False
        self._is_scheduled = False
        self._is_open = True
        self._progress = asyncio.Event()
        self.sent_bytes = 0
        self.sends = 0
        self.stalls = 0

    @property
    def is_empty(self) -> bool:
        return not (self._frames or self._lanes or self._refused_batch)

    @property
    def queued_bytes(self) -> int:
        return self._frame_bytes + self._lane_bytes

    @property
    def excess_bytes(self) -> int:
        """Above zero, new calls and replies fail."""
        return self._frame_bytes + self._lane_bytes - self._max_queued_bytes

    def over_limit(self) -> RpcError:
        limit = f"{self._max_queued_bytes:,} bytes (max_queued_bytes)"
        return exhausted(f"What waits to be sent to {self._link.address} is over {limit}. The peer is slow or stalled.")

    def post(self, kind: int, call_id: int = 0, body: bytes = b"", flags: int = 0, method_id: int = 0) -> None:
        """It leaves at the next flush, and at the latest in the next turn of the event loop."""
        self.add(kind, call_id, body, flags, method_id)
        self.flush_soon()

    def add(self, kind: int, call_id: int, body: bytes, flags: int = 0, method_id: int = 0) -> None:
        """A flush must follow."""
        if not self._is_open:
            return
        if type(body) is WithSpans:
            flags |= HAS_SPANS
        header = HEADER.pack(len(body), kind, flags, method_id, call_id)
        is_segmented = isinstance(body, WithAttachments) or HEADER_BYTES + len(body) > self._max_batch_bytes
        # The types above `oneway`, such as credit and pings, belong to no call's order.
        if is_segmented or (self._lanes and kind <= ONEWAY and call_id in self._lanes):
            self._lanes.setdefault(call_id, _Lane(call_id)).frames.append((header, body))
            self._lane_bytes += size_of(body) + _FRAME_OVERHEAD_BYTES
        else:
            self._push(header + body)

    def withdraw(self, call_id: int) -> None:
        """Gives up the large frame of a call that is over, with all behind it."""
        lane = self._lanes.pop(call_id, None)
        if lane is None:
            return
        self._lane_bytes -= sum(size_of(body) + _FRAME_OVERHEAD_BYTES for _, body in lane.frames)
        if lane.slot is not None:
            self.post(ABORT, method_id=lane.slot)
            self._free_slots.append(lane.slot)
        if any(type(body) is WithSpans for _, body in lane.frames):
            self.post(WITHDRAW, call_id)

    def is_behind(self, call_id: int) -> bool:
        return call_id in self._lanes or self._frame_bytes > _HIGH_WATER_BYTES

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
            batch = self._refused_batch or self._next_batch()
            if not batch:
                self._on_empty()
                break
            self._is_blocked = not self._link.send(batch)
            self._refused_batch = batch if self._is_blocked else b""
            if self._is_blocked:
                self.stalls += 1
                break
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
        self._frames.clear()
        self._frame_bytes = self._lane_bytes = 0
        self._progress.set()

    def _on_turn(self) -> None:
        self._is_scheduled = False
        self.flush()

    def _push(self, frame: bytes) -> None:
        self._frames.append(frame)
        self._frame_bytes += len(frame) + _FRAME_OVERHEAD_BYTES

    def _next_batch(self) -> bytes:
        frames = self._frames
        # One segment at a time waits in line like any frame, so neither kind starves the other.
        if self._lanes and self._frames_until_segment <= 0:
            self._cut_segment()
            self._frames_until_segment = len(frames)
        taken = []
        room = self._max_batch_bytes
        while frames and len(frames[0]) <= room:
            room -= len(frames[0])
            taken.append(frames.popleft())
        batch = b"".join(taken)
        self._frames_until_segment -= len(taken)
        self._frame_bytes -= len(batch) + len(taken) * _FRAME_OVERHEAD_BYTES
        return batch

    def _cut_segment(self) -> None:
        lane = next(lane for lane in self._lanes.values() if lane.slot is not None or self._free_slots)
        header, body = lane.frames[0]
        if not isinstance(body, WithAttachments) and HEADER_BYTES + len(body) <= self._max_batch_bytes:
            self._push(header + body)
        else:
            slot = self._begin(lane, header, body) if lane.slot is None else lane.slot
            part = lane.parts.popleft()
            segment = part[: self._max_batch_bytes - HEADER_BYTES]
            self._push(HEADER.pack(len(segment), SEGMENT, 0, slot, 0) + segment)
            if len(segment) < len(part):
                lane.parts.appendleft(part[len(segment) :])
            if lane.parts:
                self._lanes[lane.call_id] = self._lanes.pop(lane.call_id)
                return
            self._free_slots.append(slot)
            lane.slot = None
        lane.frames.popleft()
        self._lane_bytes -= size_of(body) + _FRAME_OVERHEAD_BYTES
        if not lane.frames:
            del self._lanes[lane.call_id]

    def _begin(self, lane: _Lane, header: bytes, body: bytes) -> int:
        attachments = attachments_of(body)
        table = b"".join(U32.pack(len(part) if isinstance(part, bytes) else 0) for part in attachments)
        parts = [body + table, *(part for part in attachments if isinstance(part, bytes))]
        lane.parts.extend(map(memoryview, parts))
        lane.slot = self._free_slots.pop()
        announcement = header + U32.pack(len(attachments)) + U32.pack(size_of(body) - len(body))
        self._push(HEADER.pack(len(announcement), BEGIN, 0, lane.slot, 0) + announcement)
        return lane.slot
