"""Calls a handler, on the event loop or in a thread, and encodes what it gives before anything else can change that."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable, Coroutine, Generator
from contextlib import suppress
from functools import partial
from inspect import isawaitable
from threading import current_thread
from time import monotonic
from typing import TYPE_CHECKING, Any, Self

from ..errors import Data, RpcError
from ..load.threads import HandlerThread
from .sources import is_source, may_block, send_from_thread, send_on_loop

if TYPE_CHECKING:
    from .incoming_call import IncomingCall

CAPTURED = object()
"""Stands for a result that the call has captured already, or whose items it has sent."""
# A thread takes up to this many of the items that have arrived, since each trip to the event loop is costly.
_ITEMS_IN_A_TRIP = 64


def invoke(call: IncomingCall) -> Awaitable[object]:
    """The awaitable gives the handler's result, which must be captured at once, or else CAPTURED."""
    served = call.served
    if served.is_plain:
        return _invoke_in_thread(call)
    call.started_at = monotonic()
    result: Awaitable[object] = served.handler(call.input(), call)
    return _send_async_result(call, result) if served.streams_output else result


async def _invoke_in_thread(call: IncomingCall) -> object:
    thread = _thread_for(call)
    try:
        result = await thread.run(partial(_prepare_plain, call, thread))
        if result is CAPTURED:
            return result
        if not isawaitable(result) and not isinstance(result, AsyncIterable):
            assert call.window is not None
            await send_from_thread(call, call.window, _checked_source(call, result), thread)
            return CAPTURED
    except asyncio.CancelledError:
        call.cancelled = True
        raise
    finally:
        thread.leave()
        call.hold_until(thread.left)
    # A plain decorator has returned the work of the async function that it wraps.
    for variable, value in thread.context.items():
        variable.set(value)
    if call.window is None and isawaitable(result):
        return await result
    return await _send_async_result(call, result)


def _thread_for(call: IncomingCall) -> HandlerThread:
    return HandlerThread(call.host.endpoint.threads, call, call.method, call.served.streams)


def _prepare_plain(call: IncomingCall, thread: HandlerThread) -> Callable[[], Data]:
    call.started_at = monotonic()
    input = call.input()
    return partial(_run_plain, call, _PlainItems(call, input, thread) if call.served.streams_input else input)


def _run_plain(call: IncomingCall, input: Data) -> Data:
    result = call.served.handler(input, call)
    if call.window is not None or isawaitable(result):
        return result
    call.capture(result)
    return CAPTURED


async def _send_async_result(call: IncomingCall, result: Data) -> object:
    assert call.window is not None
    source = await result if isawaitable(result) else result
    if not may_block(_checked_source(call, source)):
        await send_on_loop(call, call.window, source)
        return CAPTURED
    thread = _thread_for(call)
    try:
        await send_from_thread(call, call.window, source, thread)
    finally:
        thread.leave()
        call.hold_until(thread.left)
    return CAPTURED


def _checked_source(call: IncomingCall, result: Data) -> Data:
    if is_source(result):
        return result
    problem = f"the handler of {call.method} returned one {type(result).__name__}"
    if call.served.contract.streams_output:
        raise TypeError(f"The output is a stream, but {problem}.")
    raise RpcError("FAILED_PRECONDITION", f"The caller expects a stream, but {problem}.")


def check_no_stream(call: IncomingCall, result: object) -> None:
    if isinstance(result, Generator | AsyncIterable):
        raise RpcError(
            "FAILED_PRECONDITION", f"The handler of {call.method} streams, but its caller expects no stream."
        )


class _PlainItems:
    """A plain handler's streamed input. It is an async iterator too, for the function that a decorator may wrap."""

    def __init__(self, call: IncomingCall, items: AsyncGenerator[Data, None], thread: HandlerThread) -> None:
        self._call = call
        self._items = items
        self._thread = thread
        self._loop_thread = current_thread()
        self._taken: deque[Data] = deque()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Data:
        if current_thread() is self._loop_thread:
            raise RuntimeError("On the event loop, read the input with `async for`.")
        if not self._taken:
            worker = self._thread.worker
            self._wait(self._take(frees_slot=worker is not None and current_thread() is worker.thread))
        if not self._taken:
            raise StopIteration
        return self._taken.popleft()

    def close(self) -> None:
        self._wait(self.aclose())

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Data:
        return self._taken.popleft() if self._taken else await anext(self._items)

    async def aclose(self) -> None:
        self._taken.clear()
        await self._items.aclose()

    def _wait(self, work: Coroutine[Any, Any, None]) -> None:
        loop = self._call.host.loop
        done = asyncio.run_coroutine_threadsafe(work, loop)
        while not done.done():
            with suppress(TimeoutError):
                done.exception(timeout=1)
            if loop.is_closed():
                raise RpcError("CANCELLED", "The server's event loop has ended.")
        try:
            done.result()
        finally:
            # An error's traceback refers to this frame, and that cycle would keep the handler's blocks.
            del done

    async def _take(self, frees_slot: bool) -> None:
        pauses = frees_slot and not self._call.has_item
        if pauses:
            self._thread.pause()
        try:
            async for item in self._items:
                self._taken.append(item)
                if len(self._taken) >= _ITEMS_IN_A_TRIP or not self._call.has_item:
                    break
        finally:
            if pauses:
                await self._thread.resume()
