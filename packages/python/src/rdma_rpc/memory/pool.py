from __future__ import annotations

import asyncio
from collections.abc import Sequence
from math import prod
from typing import Any, SupportsIndex, TypeAlias, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..errors import RpcError, exhausted, invalid
from ..options import check_integer, check_seconds
from .allocator import Allocator, footprint
from .blocks import Memory

T = TypeVar("T", bound=np.generic)

Shape: TypeAlias = SupportsIndex | Sequence[SupportsIndex]

_MAX_BYTES = 2**47
# Clearing this much new memory takes about a millisecond.
_CLEARED_IN_A_TURN = 2 * 2**20


class Pool:
    """Memory that peers and cards can reach. Pages are taken when they are first touched. It is thread-safe."""

    def __init__(self, size: int) -> None:
        self.size = footprint(check_integer("A pool's size", size, 1, _MAX_BYTES))
        self._own = self._create_allocator()

    @property
    def free_bytes(self) -> int:
        return self._allocator.free_bytes

    def empty(self, shape: Shape, dtype: type[T] | np.dtype[T]) -> NDArray[T]:
        """As numpy.empty. The memory returns to the pool with the array's last view."""
        dimensions, size = _measure(shape, dtype)
        blocks = self._allocator.take([size])
        if blocks is None:
            state = f"{self.free_bytes:,} of its {self.size:,} bytes are free"
            remedy = "Drop some arrays, wait with alloc(), or make it larger"
            raise exhausted(f"The pool has no room for {size:,} bytes: {state}. {remedy}.")
        return blocks[0].view().view(dtype).reshape(dimensions)

    async def alloc(
        self, shape: Shape, dtype: DTypeLike = np.uint8, *, zero: bool = True, timeout: float | None = None
    ) -> NDArray[Any]:
        """As numpy.zeros, once there is room. `zero=False` skips the clearing."""
        dimensions, size = _measure(shape, dtype)
        if size > self.size:
            raise exhausted(f"{size:,} bytes never fit a pool of {self.size:,}. Make it larger.")
        try:
            async with asyncio.timeout(None if timeout is None else check_seconds("timeout", timeout)):
                array = (await self._allocator.wait([size]))[0].view()
        except TimeoutError:
            raise RpcError("DEADLINE_EXCEEDED", f"The pool had no room for {size:,} bytes in {timeout} s.") from None
        for start in range(0, size if zero else 0, _CLEARED_IN_A_TURN):
            if start > 0:
                await asyncio.sleep(0)
            array[start : start + _CLEARED_IN_A_TURN] = 0
        return array.view(dtype).reshape(dimensions)

    @property
    def _allocator(self) -> Allocator:
        # A forked child starts with an empty pool of its own.
        if self._own.memory.process.is_parent:
            self._own = self._create_allocator()
        return self._own

    def _create_allocator(self) -> Allocator:
        memory = Memory.create(self.size)
        memory.is_pool = True
        return Allocator(memory)


def _measure(shape: Shape, dtype: DTypeLike) -> tuple[list[int], int]:
    """Returns the dimensions, and the size in bytes."""
    kind = np.dtype(dtype)
    if kind.hasobject or kind.itemsize == 0:
        raise invalid(f"A pool holds numbers, not {kind}.")
    dimensions = [
        check_integer("A dimension", int(length) if isinstance(length, np.integer) else length, 1, _MAX_BYTES)
        for length in (shape if isinstance(shape, tuple | list) else [shape])
    ]
    return dimensions, prod(dimensions) * kind.itemsize
