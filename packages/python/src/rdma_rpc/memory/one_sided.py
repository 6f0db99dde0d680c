from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, SupportsIndex

from ..encoding.binary import Array
from ..errors import invalid
from .region import Access, Grant, Region

if TYPE_CHECKING:
    from .connection_memory import ConnectionMemory


class OneSided:
    """What a Connection and a Peer can do with memory. Every array must come from a Pool, or be a part of one."""

    __slots__ = ()
    _memory: ConnectionMemory

    def region(self, name: str, access: Access = "r") -> Region:
        """The region that the peer exposes under that name."""
        return self._memory.region(name, access)

    async def grant(self, array: Array, access: Access) -> Grant:
        """Opens the array to the peer. Send the result, or a slice of it, in any payload."""
        return await self._memory.on_own_loop(self._memory.grant(array, access))

    async def read(
        self, regions: Region | Sequence[Region], into: Array | Sequence[Array], *, timeout: float | None = None
    ) -> None:
        """Fills the arrays from the regions, each side in order. Both hold the same number of bytes."""
        await self._memory.on_own_loop(self._memory.transfer(True, regions, into, timeout))

    async def write(
        self, regions: Region | Sequence[Region], source: Array | Sequence[Array], *, timeout: float | None = None
    ) -> None:
        """The reverse of `read`. A message that is sent afterwards arrives after the bytes."""
        await self._memory.on_own_loop(self._memory.transfer(False, regions, source, timeout))

    async def fetch_add(self, region: Region, offset: SupportsIndex, add: SupportsIndex) -> int:
        """Adds to the unsigned 64-bit word at that offset, and returns its old value."""
        return await self._memory.on_own_loop(self._memory.atomic(region, offset, add, None))

    async def compare_swap(
        self, region: Region, offset: SupportsIndex, expected: SupportsIndex, next: SupportsIndex
    ) -> int:
        """Stores `next` if the word is `expected`, and returns its old value."""
        if next is None:
            raise invalid("An atomic's operand must be an int that fits in 64 bits, but is None.")
        return await self._memory.on_own_loop(self._memory.atomic(region, offset, expected, next))
