from __future__ import annotations

import asyncio
import threading
from bisect import bisect
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from ..errors import exhausted, invalid
from ..options import check_integer
from .blocks import ALIGNMENT, Block, Memory, from_any_thread

T = TypeVar("T", bound=np.generic)


def _footprint(size: int) -> int:
    return max(ALIGNMENT, size + -size % ALIGNMENT)


def _create_memory(size: int) -> Memory:
    try:
        from ..links._shm import create_memfd
    except ImportError:
        return Memory(size)
    return Memory(size, create_memfd(size))


class Pool:
    """Memory whose arrays can be moved to a peer. Pages are taken when they are first touched. It is thread-safe."""

    def __init__(self, size: int) -> None:
        self.size = _footprint(check_integer("A pool's size", size, 1, 2**47))
        try:
            self._memory = _create_memory(self.size)
        except OSError as error:
            raise exhausted(f"Cannot create a pool of {size:,} bytes: {error}.") from error
        self._lock = threading.Lock()
        # Starts and ends, in order.
        self._free = [(0, self.size)]
        # A block can be released while its own thread holds the lock, so its range waits here.
        self._released: deque[tuple[int, int]] = deque()
        self._on_release: Callable[[], None] | None = None

    @property
    def free_bytes(self) -> int:
        with self._lock:
            self._reclaim()
            return sum(end - start for start, end in self._free)

    def empty(self, count: int, dtype: type[T]) -> NDArray[T]:
        """As numpy.empty, in one dimension. Its memory returns to the pool with its last view."""
        kind = np.dtype(dtype)
        if kind.hasobject or kind.itemsize == 0:
            raise invalid(f"A pool holds numbers, not {kind}.")
        size = check_integer("count", int(count) if isinstance(count, np.integer) else count, 1, 2**47) * kind.itemsize
        blocks = self._take([size])
        if blocks is None:
            state = f"{self.free_bytes:,} of its {self.size:,} bytes are free"
            raise exhausted(f"The pool has no room for {size:,} bytes: {state}. Drop some arrays, or make it larger.")
        return blocks[0].view().view(dtype)

    def _take(self, sizes: Sequence[int]) -> list[Block] | None:
        """All of them or none, so that two messages cannot each hold half of what the other needs."""
        with self._lock:
            self._reclaim()
            free, starts = self._free.copy(), []
            for length in map(_footprint, sizes):
                index = next((index for index, (start, end) in enumerate(free) if end - start >= length), None)
                if index is None:
                    return None
                start, end = free[index]
                free[index : index + 1] = [(start + length, end)] if start + length < end else []
                starts.append(start)
            self._free = free
        return [
            Block(self._memory, start, size, partial(self._release, start, start + _footprint(size)))
            for start, size in zip(starts, sizes, strict=True)
        ]

    def _release(self, start: int, end: int) -> None:
        self._released.append((start, end))
        if (on_release := self._on_release) is not None:
            on_release()

    def _reclaim(self) -> None:
        free = self._free
        while self._released:
            start, end = self._released.popleft()
            first = last = bisect(free, (start, end))
            if first > 0 and free[first - 1][1] == start:
                first -= 1
                start = free[first][0]
            if last < len(free) and free[last][0] == end:
                end = free[last][1]
                last += 1
            free[first:last] = [(start, end)]


class Intake:
    """The pool into which an endpoint copies the spans that it receives. Messages wait for room in their order."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._pool: Pool | None = None
        self._turn = asyncio.Lock()

    async def take(self, sizes: Sequence[int]) -> list[Block]:
        if not sizes:
            return []
        total = sum(map(_footprint, sizes))
        if total > self._size:
            raise exhausted(f"Its spans take {total:,} bytes, over Python's {self._size:,} (max_block_bytes).")
        pool = self._pool = self._pool or Pool(self._size)
        async with self._turn:
            released = asyncio.Event()
            pool._on_release = partial(from_any_thread(asyncio.get_running_loop()), released.set)
            try:
                while (blocks := pool._take(sizes)) is None:
                    await released.wait()
                    released.clear()
                return blocks
            finally:
                pool._on_release = None
