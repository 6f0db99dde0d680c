"""One-sided operations by the device, as docs/protocol/rdma-devices.md describes them."""

from __future__ import annotations

import asyncio
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager
from copy import copy
from functools import partial
from traceback import clear_frames
from typing import Any, TypeVar

from ... import _native
from ...encoding.binary import Array
from ...errors import RpcError, unavailable
from ...memory.blocks import Span, bytes_view, span_of
from .. import remote_memory
from ..remote_memory import Key, LinkGrant, RemoteMemory, Segment
from .device import LOCAL_WRITE, REMOTE_ATOMIC, REMOTE_READ, REMOTE_WRITE, MemoryRegion
from .queues import COMPARE_SWAP, FETCH_ADD, READ, WORD_BYTES, WRITE, Queues
from .work import explain

T = TypeVar("T")

# Batches wait behind the chunks in the send queue, so a chunk is short.
_CHUNK_BYTES = 2**20
# The most that mlx5 binds.
_MAX_WINDOW_BYTES = 2**31
_READ_ATTEMPTS = 16
# Every MTU is a multiple of it.
_PACKET_UNIT_BYTES = 256
# Not the module's own generator, whose sequence the program may have seeded.
_marks = random.Random()


class _DeviceGrant(LinkGrant):
    def __init__(
        self, key: Key, span: Span, close: Callable[[], asyncio.Future[None] | None], forced_keys: set[int]
    ) -> None:
        super().__init__(key, span)
        self._close: Callable[[], asyncio.Future[None] | None] | None = close
        self._forced_keys = forced_keys

    def withdraw(self, peer_has_stopped: bool) -> None:
        close, self._close = self._close, None
        if peer_has_stopped:
            self._forced_keys.discard(self.key.rkey)
        elif close is not None:
            self._forced_keys.add(self.key.rkey)
        if close is None:
            return
        if (closing := close()) is None or closing.done():
            self.end()
        else:
            closing.add_done_callback(lambda _: self.end())


class DeviceMemory(RemoteMemory):
    """In a shared domain a grant is a memory window, and otherwise a region of just its range."""

    def __init__(
        self, queues: Queues, peer_has_atomics: bool, on_post: Callable[[], None], fail: Callable[[str], None]
    ) -> None:
        self._queues = queues
        self._device = queues.device
        self._attributes = limits = queues.device.attributes
        self.chunk_bytes = min(_CHUNK_BYTES, limits.max_message_bytes or _CHUNK_BYTES, limits.max_region_bytes)
        self._peer_has_atomics = peer_has_atomics
        self._on_post = on_post
        self._fail = fail
        self._free_slots: asyncio.LifoQueue[int] = asyncio.LifoQueue()
        for slot in range(queues.work_slots):
            self._free_slots.put_nowait(slot)
        # By slot: the completion that is awaited, and the memory that the card may touch until then.
        self._posted: dict[int, tuple[asyncio.Future[None], object]] = {}
        self._tasks: set[asyncio.Task[Any]] = set()
        # Revoked by force, and not yet given up by the peer.
        self._forced_keys: set[int] = set()
        self._placeholders: list[_native.Handle] = []
        self._closed_by: RpcError | None = None

    async def grant(self, span: Span, rights: int, is_gift: bool) -> LinkGrant:
        access = REMOTE_READ if rights & remote_memory.READ else 0
        access |= REMOTE_WRITE if rights & remote_memory.WRITE else 0
        if access == REMOTE_READ | REMOTE_WRITE and self._attributes.has_atomics:
            access |= REMOTE_ATOMIC
        is_window = self._queues.domain.is_shared
        most = min(self._attributes.max_region_bytes, _MAX_WINDOW_BYTES if is_window else span.size)
        if span.size > most:
            remedy = 'Grant smaller arrays, or set rdma={"windows": False}' if is_window else "Grant smaller arrays"
            raise RpcError("OUT_OF_RANGE", f"A grant on {self._attributes.name} holds {most:,} bytes. {remedy}.")
        granting = self._bind_window(span, access) if is_window else self._grant_region(span, access)
        task = self._spawn(granting, f"grant {span.size:,} bytes")
        try:
            return await asyncio.shield(task)
        except asyncio.CancelledError:
            task.add_done_callback(_withdraw_unwanted)
            raise

    def transfer(self, is_read: bool, segments: Sequence[Segment], total_bytes: int) -> asyncio.Future[None]:
        what = f"transfer {total_bytes:,} bytes"
        move = self._read if is_read else self._write
        if len(segments) == 1:
            return self._spawn(move(*segments[0]), what)
        return self._spawn(_all_of([self._spawn(move(*segment), what) for segment in segments]), what)

    def atomic(self, key: Key, operand: int, swap: int | None) -> asyncio.Future[int]:
        if not self._attributes.has_atomics or not self._peer_has_atomics:
            whose = "the peer's device" if self._attributes.has_atomics else f"the device {self._attributes.name}"
            raise RpcError("UNIMPLEMENTED", f"Cannot run an atomic operation: {whose} has none. Use a call instead.")
        return self._spawn(self._update(key, operand, swap), "run an atomic operation")

    def on_completion(self, slot: int) -> None:
        completion, _ = self._posted.pop(slot)
        if not completion.done():
            completion.set_result(None)

    def close(self, error: RpcError) -> None:
        """Call it once the queue pair is destroyed."""
        self._closed_by = error
        for slot in list(self._posted):
            self.on_completion(slot)

    def _spawn(self, operation: Coroutine[None, None, T], what: str) -> asyncio.Task[T]:
        """A task of its own, since a request that is posted cannot be called back."""

        async def run() -> T:
            try:
                return await operation
            except (OSError, RpcError) as error:
                # The failed frames hold arrays, which must return to their pool without waiting for the collector.
                clear_frames(error.__traceback__)
                failure = self._closed_by or (explain(error, what) if isinstance(error, OSError) else error)
            raise copy(failure)

        task = self._device.loop.create_task(run())
        self._tasks.add(task)
        task.add_done_callback(partial(self._forget, operation))
        return task

    def _forget(self, operation: Coroutine[None, None, Any], task: asyncio.Task[Any]) -> None:
        self._tasks.remove(task)
        # The end of the event loop can cancel a task before it has started.
        operation.close()

    def _check_open(self) -> None:
        if self._closed_by is not None:
            raise copy(self._closed_by)

    @asynccontextmanager
    async def _slot(self) -> AsyncIterator[int]:
        """A place in the send queue. It comes before the registration, so that operations that wait pin nothing."""
        slot = await self._free_slots.get()
        try:
            self._check_open()
            yield slot
        finally:
            self._free_slots.put_nowait(slot)

    async def _completion(self, slot: int, touched: object = None) -> None:
        completion = self._device.loop.create_future()
        self._posted[slot] = completion, touched
        self._on_post()
        await completion
        self._check_open()

    def _post(self, slot: int, operation: int, region: MemoryRegion, span: Span, key: Key) -> Awaitable[None]:
        offset = span.offset - region.start
        _native.post_one_sided(self._queues.pair, slot, operation, region.handle, offset, span.size, *key, 0, 0)
        return self._completion(slot, span)

    async def _write(self, rkey: int, addr: int, local: Array) -> None:
        span = span_of(local)
        async with self._slot() as slot:
            pin = await self._queues.domain.pin(span)
            try:
                await self._post(slot, WRITE, pin.region, span, Key(rkey, addr))
            finally:
                pin.release()

    async def _read(self, rkey: int, addr: int, local: Array) -> None:
        span, key = span_of(local), Key(rkey, addr)
        async with self._slot() as slot:
            if self._attributes.is_iwarp:
                # The answer arrives as a remote write, so the peer learns a key that must not outlast the read.
                sink = await self._register(span, REMOTE_WRITE)
                try:
                    return await self._post(slot, READ, sink, span, key)
                finally:
                    await self._device.deregister(sink)
            pin = await self._queues.domain.pin(span)
            try:
                read = partial(self._post, slot, READ, pin.region, span, key)
                # A process that reads memory onto itself would copy the mark that shows an answer to be missing.
                may_lose_answer = self._attributes.is_soft_roce and addr != span.address
                await (_read_until_answered(bytes_view(local).data, read) if may_lose_answer else read())
            finally:
                pin.release()

    async def _update(self, key: Key, operand: int, swap: int | None) -> int:
        queues = self._queues
        async with self._slot() as slot:
            offset = queues.words_offset + slot * WORD_BYTES
            word = queues.buffers[offset : offset + WORD_BYTES]
            word[:] = mark = _marks.randbytes(WORD_BYTES)
            kind = FETCH_ADD if swap is None else COMPARE_SWAP
            _native.post_one_sided(queues.pair, slot, kind, queues.region, offset, WORD_BYTES, *key, operand, swap or 0)
            await self._completion(slot)
            if self._attributes.is_soft_roce and word == mark:
                why = "Soft-RoCE lost its result, as it can when the network drops packets"
                raise unavailable(f"An atomic operation may have taken effect, but {why}. Read the value to see.")
            return int.from_bytes(word, "little")

    async def _register(self, span: Span, rights: int) -> MemoryRegion:
        domain = self._queues.domain
        access = rights | domain.ordering | (0 if rights == REMOTE_READ else LOCAL_WRITE)
        register = partial(self._device.register, domain.handle, span.block.memory, span.offset, span.size, access)
        region = await self._device.with_locked_memory(register)
        # mlx5 hands a deregistered region's whole key out again, and no verb asks for another.
        if region.rkey in self._forced_keys:
            self._fail("the device reused the key of a grant that was revoked by force, which the peer may still try")
            self._check_open()
        return region

    async def _grant_region(self, span: Span, access: int) -> LinkGrant:
        region = await self._register(span, access)
        close = partial(self._device.deregister, region)
        return _DeviceGrant(Key(region.rkey, span.address), span, close, self._forced_keys)

    async def _bind_window(self, span: Span, access: int) -> LinkGrant:
        # Soft-RoCE checks an access against the bounds of the window's region, and never against the window's own.
        pin = await self._queues.domain.pin(span, is_exact=self._attributes.is_soft_roce)
        window = None

        def close() -> None:
            if window is not None:
                _native.close(window)
            pin.release()

        try:
            async with self._slot() as slot:
                window = self._create_window()
                offset = span.offset - pin.region.start
                rkey = _native.post_bind(window, slot, pin.region.handle, offset, span.size, access)
                await self._completion(slot)
        except BaseException:
            close()
            raise
        return _DeviceGrant(Key(rkey, span.address), span, close, self._forced_keys)

    def _create_window(self) -> _native.Handle:
        """A window's keys differ in their low byte only. One that could repeat a forced key stays unbound."""
        while self._placeholders and not self._forced_keys:
            _native.close(self._placeholders.pop())
        forced_indexes = {rkey >> 8 for rkey in self._forced_keys}
        while True:
            window, rkey = _native.create_window(self._queues.pair)
            if rkey >> 8 not in forced_indexes:
                return window
            self._placeholders.append(window)


def _withdraw_unwanted(granting: asyncio.Task[LinkGrant]) -> None:
    if not granting.cancelled() and granting.exception() is None:
        granting.result().withdraw(peer_has_stopped=True)


async def _all_of(moves: list[asyncio.Task[None]]) -> None:
    """Fails only once all have ended."""
    await asyncio.wait(moves)
    if errors := [error for move in moves if (error := move.exception())]:
        raise errors[0]


async def _read_until_answered(sink: memoryview, read: Callable[[], Awaitable[None]]) -> None:
    """After packet loss Soft-RoCE can complete a READ without its answer, so the last packet's place is marked."""
    tail = sink[-min(WORD_BYTES, (len(sink) - 1) % _PACKET_UNIT_BYTES + 1) :]
    for _ in range(_READ_ATTEMPTS):
        tail[:] = mark = _marks.randbytes(len(tail))
        await read()
        if tail != mark:
            return
    raise unavailable(f"A read got no data in {_READ_ATTEMPTS} attempts. Check the network for loss.")
