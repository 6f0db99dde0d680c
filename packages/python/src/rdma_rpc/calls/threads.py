"""Runs plain functions and generators as handlers, in threads, so that a model does not stop the event loop."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Awaitable, Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from inspect import isawaitable
from typing import TypeVar

from ..errors import Data
from .call import Call, Handler

T = TypeVar("T")
_END = object()


class Threads:
    def __init__(self, count: int) -> None:
        self._executor = ThreadPoolExecutor(count, "rdma-rpc")
        # Calls wait here and not in the executor, whose queue keeps what has been cancelled.
        self._free = asyncio.Semaphore(count)

    def function(self, handler: Handler) -> Callable[[Data, Call], Awaitable[object]]:
        async def run(input: Data, call: Call) -> object:
            async with self._free:
                output = await self._run(partial(handler, _for_thread(input), call))
            return await output if isawaitable(output) else output

        return run

    def generator(self, handler: Handler) -> Callable[[Data, Call], AsyncGenerator[object, None]]:
        async def run(input: Data, call: Call) -> AsyncGenerator[object, None]:
            items: Generator[object, None, None] = handler(_for_thread(input), call)
            try:
                while True:
                    async with self._free:
                        item = await self._run(lambda: next(items, _END))
                    if item is _END:
                        return
                    yield item
            finally:
                await self._run(items.close)

        return run

    def items_of(self, handler: Handler) -> Callable[[Data, Call], AsyncGenerator[object, None]]:
        """Streams the iterable that a coroutine function returns. A plain iterable is read in a thread."""

        def each(items: Data, _: Call) -> Iterator[object]:
            yield from items

        async def run(input: Data, call: Call) -> AsyncGenerator[object, None]:
            source = await handler(input, call)
            if isinstance(source, str | bytes | dict):
                raise TypeError(f"The output is a stream, but the handler returned one {type(source).__name__}.")
            items = aiter(source) if isinstance(source, AsyncIterable) else self.generator(each)(source, call)
            try:
                async for item in items:
                    yield item
            finally:
                if hasattr(items, "aclose"):
                    await items.aclose()

        return run

    async def _run(self, function: Callable[[], T]) -> T:
        """A thread cannot be stopped, so a cancellation takes effect once it has finished."""
        context = copy_context()

        def work() -> T:
            try:
                return context.run(function)
            except StopIteration as error:
                # A future cannot hold this one, and would never settle.
                raise RuntimeError("A handler raised StopIteration.") from error

        running = asyncio.wrap_future(self._executor.submit(work))
        try:
            await asyncio.wait([running])
        except asyncio.CancelledError:
            with suppress(Exception):
                await running
            raise
        return running.result()


def _for_thread(input: Data) -> Data:
    return _blocking(input, asyncio.get_running_loop()) if isinstance(input, AsyncIterator) else input


def _blocking(items: AsyncIterator[object], loop: asyncio.AbstractEventLoop) -> Iterator[object]:
    async def take() -> object:
        return await anext(items, _END)

    while (item := asyncio.run_coroutine_threadsafe(take(), loop).result()) is not _END:
        yield item
