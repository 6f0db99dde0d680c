"""Runs a connection's one-sided operations, a few chunks at a time."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, TypeAlias

from ..encoding.binary import Array
from ..errors import FailedCallError, RpcError
from ..links.remote_memory import Key, RemoteMemory, Segment
from .blocks import bytes_view
from .grants import PeerGrants
from .region import Granted, revoked

# A grant, an offset into it, and a length.
Range: TypeAlias = tuple[Granted, int, int]

# Bounds the time that a list of tiny ranges takes from the event loop.
_MAX_SEGMENTS = 256


class Transfers:
    """A failure or a cancellation ends an operation at once. Its chunks under way hold their arrays and grants."""

    def __init__(self, memory: RemoteMemory, grants: PeerGrants, on_idle: Callable[[], None]) -> None:
        self.running = 0
        self.closed_by: RpcError | None = None
        self._memory = memory
        self._grants = grants
        self._on_idle = on_idle
        self._free_chunks = memory.chunks_in_flight
        # First come, first served, so transfers take turns.
        self._turn = asyncio.Lock()
        self._has_room = asyncio.Event()

    async def move(self, is_read: bool, remotes: Sequence[Range], arrays: Sequence[Array], total_bytes: int) -> None:
        """Both sides hold `total_bytes`."""
        under_way: list[asyncio.Future[None]] = []
        self.running += 1
        try:
            for segments, grants in _cut(remotes, arrays, self._memory.chunk_bytes):
                if self._free_chunks == 0:
                    await self._wait_for_room()
                # A chunk that has failed ends the transfer here.
                while under_way and under_way[0].done():
                    under_way.pop(0).result()
                self._check(grants)
                if (moving := self._memory.transfer(is_read, segments, total_bytes)) is not None:
                    self._follow(moving, grants)
                    under_way.append(moving)
            for moving in under_way:
                await asyncio.shield(moving)
        except RpcError as error:
            raise hide_connection(error) from error.__cause__
        finally:
            self._count_end()

    async def atomic(self, granted: Granted, offset: int, operand: int, swap: int | None) -> int:
        self.running += 1
        try:
            if self._free_chunks == 0:
                await self._wait_for_room()
            self._check({granted})
            updating = self._memory.atomic(Key(granted.rkey, granted.addr + offset), operand, swap)
            if not updating.done():
                self._follow(updating, {granted})
            return await asyncio.shield(updating)
        except RpcError as error:
            raise hide_connection(error) from error.__cause__
        finally:
            self._count_end()

    async def _wait_for_room(self) -> None:
        async with self._turn:
            while self._free_chunks == 0:
                self._has_room.clear()
                await self._has_room.wait()

    def _check(self, grants: set[Granted]) -> None:
        if self.closed_by is not None:
            raise RpcError("UNAVAILABLE", f"Cannot reach the peer's memory. {self.closed_by.message}")
        for granted in grants:
            if granted.is_revoked:
                raise revoked()

    def _follow(self, chunk: asyncio.Future[Any], grants: set[Granted]) -> None:
        """The chunk keeps its grants open until the link is done with it."""
        self._free_chunks -= 1
        self.running += 1
        for granted in grants:
            self._grants.enter(granted)
        chunk.add_done_callback(partial(self._on_chunk_end, grants))

    def _on_chunk_end(self, grants: set[Granted], chunk: asyncio.Future[Any]) -> None:
        # Its transfer may have ended already, and asyncio logs an error that nobody has looked at.
        if not chunk.cancelled():
            chunk.exception()
        self._free_chunks += 1
        self._has_room.set()
        for granted in grants:
            self._grants.leave(granted)
        self._count_end()

    def _count_end(self) -> None:
        self.running -= 1
        if self.running == 0:
            self._on_idle()


def hide_connection(error: RpcError) -> RpcError:
    """A handler's caller may learn what is wrong with the region that it sent, but not about other connections."""
    # The error's chunk and the frames that hold the arrays would form a cycle, and keep those out of their pool.
    error.__traceback__ = None
    return (FailedCallError if error.code == "UNAVAILABLE" else RpcError)(error.code, error.message)


def _cut(
    remotes: Sequence[Range], arrays: Sequence[Array], chunk_bytes: int
) -> Iterator[tuple[list[Segment], set[Granted]]]:
    """Yields each chunk with its grants. A segment is as long as both sides are contiguous."""
    segments: list[Segment] = []
    grants: set[Granted] = set()
    room = chunk_bytes
    unstarted = iter(arrays)
    used = left = 0
    for granted, offset, size in remotes:
        addr = granted.addr + offset
        while size > 0:
            while left == 0:
                array = next(unstarted)
                used, left = 0, array.nbytes
            length = size if size <= left and size <= room else min(left, room)
            if used == 0 and length < left:
                array = bytes_view(array)
            segments.append(
                (granted.rkey, addr, array if used == 0 and length == left else array[used : used + length])
            )
            grants.add(granted)
            addr += length
            used += length
            size -= length
            left -= length
            room -= length
            if room == 0 or len(segments) == _MAX_SEGMENTS:
                yield segments, grants
                segments, grants, room = [], set(), chunk_bytes
    if segments:
        yield segments, grants
