"""One-sided operations on shm: copies and atomics on the peer's mapped pools."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from time import perf_counter
from typing import TypeVar

from .. import _native
from ..errors import RpcError
from ..memory.blocks import Block, Span
from .remote_memory import Key, LinkGrant, RemoteMemory, Segment
from .shm_socket import ControlSocket

T = TypeVar("T")

# A turn of the event loop costs as much as a short copy, so operations go on without one for this long.
_SECONDS_IN_A_TURN = 0.001
# The interpreter's time for an operation, besides the copy.
_OVERHEAD_SECONDS = 5e-6
# From here on the source and the target together outgrow a core's share of the last cache.
_LEAST_STREAMED_BYTES = 12 * 2**20


class ShmMemory(RemoteMemory):
    chunk_bytes = 2**20
    chunks_in_flight = 1
    is_shared = True

    def __init__(self, control: ControlSocket) -> None:
        self._control = control
        self._loop = asyncio.get_running_loop()
        self._seconds_since_turn = 0.0

    async def grant(self, span: Span, rights: int, is_gift: bool) -> LinkGrant:
        return self._control.grant(span, is_gift)

    def transfer(self, is_read: bool, segments: Sequence[Segment], total_bytes: int) -> asyncio.Future[None] | None:
        copy = _native.mapping_read if is_read else _native.mapping_write
        streams = total_bytes >= _LEAST_STREAMED_BYTES
        find = self._control.find
        began = perf_counter()
        try:
            for rkey, addr, local in segments:
                copy(find(rkey).mapping, addr, local, streams)
        except ValueError as error:
            raise _unreachable(error) from None
        self._seconds_since_turn += perf_counter() - began + _OVERHEAD_SECONDS
        return None if self._seconds_since_turn < _SECONDS_IN_A_TURN else self._settle(None)

    def atomic(self, key: Key, operand: int, swap: int | None) -> asyncio.Future[int]:
        self._seconds_since_turn += _OVERHEAD_SECONDS
        try:
            return self._settle(self._control.find(key.rkey).atomic(key.addr, operand, swap))
        except ValueError as error:
            raise _unreachable(error) from None

    def keep(self, key: Key, size: int, on_release: Callable[[], None]) -> Block:
        return self._control.keep(key, size, on_release)

    def _settle(self, result: T) -> asyncio.Future[T]:
        """An operation that has used the turn up settles in the next one, so that its caller lets other work run."""
        future: asyncio.Future[T] = self._loop.create_future()
        if self._seconds_since_turn < _SECONDS_IN_A_TURN:
            future.set_result(result)
        else:
            self._loop.call_soon(self._on_turn, future, result)
        return future

    def _on_turn(self, future: asyncio.Future[T], result: T) -> None:
        self._seconds_since_turn = 0.0
        future.set_result(result)


def _unreachable(error: ValueError) -> RpcError:
    return RpcError("OUT_OF_RANGE", f"Cannot reach the peer's memory: {error}.")
