"""Room for the spans that an endpoint receives and must copy."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence

from ..errors import exhausted
from .allocator import Allocator, footprint
from .blocks import Block, Memory

# A sender can stop between its offer and its message. It then holds this part of the intake, and one message more.
_UNDELIVERED_SHARE = 1 / 8


class Intake:
    """Shared by all connections of an endpoint. The memory is mapped when it is first needed."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._allocator: Allocator | None = None

    async def wait(self, sizes: Sequence[int]) -> list[Block]:
        total = sum(map(footprint, sizes))
        if total > self.size:
            raise exhausted(f"Its spans take {total:,} bytes, over Python's {self.size:,} (max_block_bytes).")
        if self._allocator is None or self._allocator.memory.process.is_parent:
            self._allocator = Allocator(Memory.create(footprint(self.size)))
        return await self._allocator.wait(sizes)


class IntakeQuota:
    """Bounds the room that one connection holds for messages that have not arrived yet."""

    def __init__(self, intake: Intake) -> None:
        self._intake = intake
        self._room_bytes = intake.size * _UNDELIVERED_SHARE
        self._turn = asyncio.Lock()
        self._freed = asyncio.Event()

    async def reserve(self, sizes: Sequence[int]) -> list[Block]:
        """Pass the sum of the sizes to `free` once the message has arrived, or is given up."""
        while True:
            async with self._turn:
                while self._room_bytes <= 0:
                    self._freed.clear()
                    await self._freed.wait()
            blocks = await self._intake.wait(sizes)
            # Other messages may have used the quota up during the wait.
            if self._room_bytes > 0:
                self._room_bytes -= sum(sizes)
                return blocks
            del blocks

    def free(self, size: int) -> None:
        self._room_bytes += size
        self._freed.set()
