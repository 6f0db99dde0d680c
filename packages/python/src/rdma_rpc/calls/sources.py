"""Sends the items of a program's source as a stream: a handler's output, or a caller's input."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Iterator, Mapping
from functools import partial
from time import monotonic
from typing import Protocol

from ..encoding.binary import WithSpans
from ..errors import Data
from ..load.worker import CallThread
from .windows import SendWindow, cost_of

# Items leave only when the event loop gets a turn, which a source that never awaits would not give it.
_LOOP_SLICE_SECONDS = 0.001
# After this long a thread checks whether the link keeps up.
_THREAD_SLICE_SECONDS = 0.01
_END = object()


class ItemSink(Protocol):
    """The call whose stream is sent."""

    def encode_item(self, item: object) -> bytes:
        """Runs in the thread that took the item from its source, before that source goes on."""

    async def offer_item(self, body: WithSpans) -> None: ...

    def send_item(self, body: bytes) -> None:
        """Never raises. If the item cannot be sent, it ends the call."""


def is_source(candidate: object) -> bool:
    is_one_value = isinstance(candidate, str | bytes | bytearray | memoryview | Mapping)
    return isinstance(candidate, AsyncIterable | Iterable) and not is_one_value


def may_block(source: object) -> bool:
    return not isinstance(source, AsyncIterable) and type(source) not in (list, tuple, range)


async def send_on_loop(sink: ItemSink, window: SendWindow, source: Data) -> None:
    """For a source that cannot block."""
    items = aiter(source) if isinstance(source, AsyncIterable) else _each(source)
    turn_at = monotonic() + _LOOP_SLICE_SECONDS
    try:
        await window.room()
        async for item in items:
            if window.is_closed:
                return
            body = sink.encode_item(item)
            del item
            if type(body) is WithSpans:
                await sink.offer_item(body)
            sink.send_item(body)
            del body
            if monotonic() > turn_at:
                await asyncio.sleep(0)
                turn_at = monotonic() + _LOOP_SLICE_SECONDS
            if not window.has_room:
                await window.room()
            if window.is_closed:
                return
    finally:
        if hasattr(items, "aclose"):
            await items.aclose()


async def _each(items: Iterable[object]) -> AsyncIterator[object]:
    for item in items:
        yield item


async def send_from_thread(sink: ItemSink, window: SendWindow, source: Iterable[object], thread: CallThread) -> None:
    """The thread closes the source when the call leaves it."""
    reader = _PlainReader(sink, window, source)
    thread.cleanup = reader.close
    while not window.is_closed:
        if not window.has_room:
            thread.pause()
            await window.room()
        body = await thread.run(lambda: partial(reader.read, window.credit))
        if reader.has_ended:
            return
        if body is not None:
            thread.pause()
            await sink.offer_item(body)
            sink.send_item(body)


class _PlainReader:
    """Reads a source in its thread. Each item is handed to the event loop at once, as the next may take long."""

    def __init__(self, sink: ItemSink, window: SendWindow, source: Iterable[object]) -> None:
        self.has_ended = False
        self._sink = sink
        self._window = window
        self._source = source
        self._items: Iterator[object] | None = None
        self._ready: deque[bytes] = deque()
        self._loop = asyncio.get_running_loop()

    def read(self, credit: int) -> WithSpans | None:
        """Stops early to return an item with spans, which must be offered first."""
        if self._items is None:
            self._items = iter(self._source)
        until = monotonic() + _THREAD_SLICE_SECONDS
        while credit > 0 and not self._window.is_closed:
            if (item := next(self._items, _END)) is _END:
                self.has_ended = True
                break
            body = self._sink.encode_item(item)
            if type(body) is WithSpans:
                return body
            credit -= cost_of(body)
            self._ready.append(body)
            if len(self._ready) == 1:
                self._loop.call_soon_threadsafe(self._send_ready)
            if monotonic() > until:
                break
        return None

    def close(self) -> None:
        items = self._source if self._items is None else self._items
        self._source, self._items = (), None
        if isinstance(items, Iterator) and hasattr(items, "close"):
            items.close()

    def _send_ready(self) -> None:
        # An item stays in the queue while it is sent, so that the thread need not wake the loop for the next.
        while self._ready:
            self._sink.send_item(self._ready[0])
            self._ready.popleft()
