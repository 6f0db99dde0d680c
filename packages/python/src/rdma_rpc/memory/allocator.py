"""Hands out the blocks of one mapping, at once or in turn.

A request that fits passes those that wait, so a large one holds nobody up. Once only such overtakers stand in the way
of the oldest waiter, later requests are held back until the overtakers have drained, so small ones cannot starve it.
"""

from __future__ import annotations

import asyncio
import threading
from collections import OrderedDict, deque
from collections.abc import Sequence
from functools import partial

from .blocks import ALIGNMENT, Block, Memory, from_any_thread
from .free_ranges import FreeRanges

# An overtaker may be kept for ever, so holding back has a time limit. It doubles each time that it runs out.
_FIRST_HOLD_SECONDS = 0.25


def footprint(size: int) -> int:
    return max(ALIGNMENT, size + -size % ALIGNMENT)


class _Waiter:
    def __init__(self, sizes: Sequence[int]) -> None:
        self.sizes = sizes
        self.lengths = [footprint(size) for size in sizes]
        self.blocks: list[Block] = []
        self.served = asyncio.Event()
        self.loop = asyncio.get_running_loop()
        self.schedule = from_any_thread(self.loop)
        self.hold_seconds = _FIRST_HOLD_SECONDS


class _Watch:
    """What stands between the oldest waiter and its blocks."""

    def __init__(self, waiter: _Waiter, free: FreeRanges) -> None:
        self.waiter = waiter
        self.overtakers: set[int] = set()
        """The starts of the blocks that were taken since the watch began."""
        self.free_without_overtakers = free.copy()
        self.holds_back = False


class Allocator:
    """Thread-safe. Its waiters may belong to different event loops."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory
        self._lock = threading.Lock()
        self._free = FreeRanges([(0, memory.size)])
        # The collector can release a block while its own thread holds the lock, so the range waits here.
        self._released: deque[tuple[int, int]] = deque()
        self._waiters: OrderedDict[_Waiter, None] = OrderedDict()
        # No waiter wants less, so a pool that is full is not searched for each of them.
        self._least_wanted = memory.size
        self._watch: _Watch | None = None

    @property
    def free_bytes(self) -> int:
        with self._lock:
            self._reclaim()
            total = self._free.total
        self._catch_up()
        return total

    def take(self, sizes: Sequence[int]) -> list[Block] | None:
        """Passes all waiters, since a handler that allocates may be what frees room for them."""
        with self._lock:
            self._reclaim()
            blocks = self._take(sizes)
        self._catch_up()
        return blocks

    async def wait(self, sizes: Sequence[int]) -> list[Block]:
        """The sizes must fit the empty pool."""
        if (self._watch is None or not self._watch.holds_back) and (blocks := self.take(sizes)):
            return blocks
        waiter = _Waiter(sizes)
        with self._lock:
            self._waiters[waiter] = None
            self._least_wanted = min(self._least_wanted, sum(waiter.lengths))
            self._serve_oldest()
            self._overtake(waiter)
        try:
            self._catch_up()
            await waiter.served.wait()
            return waiter.blocks
        finally:
            if not waiter.served.is_set():
                self._withdraw(waiter)
            waiter.blocks = []

    def _withdraw(self, waiter: _Waiter) -> None:
        with self._lock:
            self._waiters.pop(waiter, None)
            if self._watch is not None and self._watch.waiter is waiter:
                self._serve()
        self._catch_up()

    def _stop_holding_back(self, watch: _Watch) -> None:
        with self._lock:
            if self._watch is watch:
                watch.waiter.hold_seconds *= 2
                self._watch = None
                self._serve()
        self._catch_up()

    def _release(self, start: int, end: int) -> None:
        self._released.append((start, end))
        if self._waiters:
            self._catch_up()

    def _catch_up(self) -> None:
        """Follows every use of the lock, for the releases that found it taken."""
        while self._released and not self.memory.process.is_parent and self._lock.acquire(blocking=False):
            try:
                self._reclaim()
            finally:
                self._lock.release()

    # The methods below need the lock.

    def _take(self, sizes: Sequence[int]) -> list[Block] | None:
        lengths = [footprint(size) for size in sizes]
        if (starts := self._free.take(lengths)) is None:
            return None
        if self._watch is not None:
            self._watch.overtakers.update(starts)
        return [
            Block(self.memory, start, size, partial(self._release, start, start + length))
            for start, size, length in zip(starts, sizes, lengths, strict=True)
        ]

    def _reclaim(self) -> None:
        if not self._released:
            return
        while self._released:
            start, end = self._released.popleft()
            self._free.give(start, end)
            if (watch := self._watch) is None:
                continue
            if start in watch.overtakers:
                watch.overtakers.remove(start)
            else:
                watch.free_without_overtakers.give(start, end)
        self._serve()

    def _serve(self) -> None:
        self._serve_oldest()
        if self._watch is not None and not self._watch.holds_back and self._free.total >= self._least_wanted:
            for waiter in list(self._waiters):
                self._overtake(waiter)

    def _serve_oldest(self) -> None:
        while self._waiters and self._try(next(iter(self._waiters))):
            pass
        if not self._waiters:
            self._watch = None
            self._least_wanted = self.memory.size
            return
        oldest, watch = next(iter(self._waiters)), self._watch
        if watch is None or watch.waiter is not oldest:
            self._watch = _Watch(oldest, self._free)
        elif not watch.holds_back and watch.free_without_overtakers.fits(oldest.lengths):
            watch.holds_back = True
            oldest.schedule(partial(oldest.loop.call_later, oldest.hold_seconds, self._stop_holding_back, watch))

    def _overtake(self, waiter: _Waiter) -> None:
        if waiter in self._waiters and self._watch is not None and not self._watch.holds_back:
            self._try(waiter)

    def _try(self, waiter: _Waiter) -> bool:
        if sum(waiter.lengths) > self._free.total or (blocks := self._take(waiter.sizes)) is None:
            return False
        waiter.blocks = blocks
        del self._waiters[waiter]
        waiter.schedule(waiter.served.set)
        return True
