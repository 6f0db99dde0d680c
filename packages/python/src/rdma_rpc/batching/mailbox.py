"""Hands outcomes to the event loop from a thread that goes straight on to its next batch."""

from __future__ import annotations

import asyncio
import os
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from weakref import finalize

from ..errors import Data

_ONE = (1).to_bytes(8, sys.byteorder)


class Mailbox:
    """asyncio wakes its loop through a socket, which tells Linux that the writer is about to sleep. The loop would then
    be moved to the model's core and interrupt it, however idle the others are. An eventfd gives no such hint.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._letters: deque[tuple[Callable[[Data], None], Data]] = deque()
        self._descriptor: int | None = None

    def open(self) -> None:
        """Until then, and where no eventfd can be had, `post` uses asyncio's own way."""
        if self._descriptor is None and hasattr(os, "eventfd"):
            with suppress(OSError):
                descriptor = os.eventfd(0)
                os.set_blocking(descriptor, False)
                self._close = finalize(self, os.close, descriptor)
                self._close.atexit = False
                self._loop.add_reader(descriptor, self._deliver, descriptor)
                self._descriptor = descriptor

    def post(self, callback: Callable[[Data], None], outcome: Data) -> None:
        """Any thread may call it."""
        if (descriptor := self._descriptor) is None:
            self._loop.call_soon_threadsafe(callback, outcome)
        else:
            self._letters.append((callback, outcome))
            os.write(descriptor, _ONE)

    def close(self) -> None:
        """Call it once everything has been delivered."""
        if self._descriptor is not None:
            self._loop.remove_reader(self._descriptor)
            self._descriptor = None
            self._close()

    def _deliver(self, descriptor: int) -> None:
        # A letter is taken only after its write, since its callback may close the descriptor.
        for _ in range(int.from_bytes(os.read(descriptor, len(_ONE)), sys.byteorder)):
            callback, outcome = self._letters.popleft()
            self._loop.call_soon(callback, outcome)
