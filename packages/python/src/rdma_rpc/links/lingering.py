"""The sockets of closed shm links that stay open while either end holds memory of the other's.

`asyncio.run` often ends before that memory has returned, so a thread then does what the event loop would have done.
"""

from __future__ import annotations

import os
import threading
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Protocol

# An event loop does not announce that it has closed.
_POLL_SECONDS = 0.05


class LingeringSocket(Protocol):
    def continue_if_loop_is_closed(self) -> None: ...


class Lingering:
    """Its thread runs only while there are sockets."""

    _has_thread: bool

    def __init__(self) -> None:
        self._reset()
        os.register_at_fork(after_in_child=self._reset)

    def __contains__(self, member: LingeringSocket) -> bool:
        return member in self._sockets

    def add(self, member: LingeringSocket) -> None:
        with self._lock:
            self._sockets.add(member)
            # If no thread can start, the socket still has its event loop.
            with suppress(RuntimeError):
                if not self._has_thread:
                    threading.Thread(target=self._watch, name="rdma-rpc-lingering", daemon=True).start()
                    self._has_thread = True

    def discard(self, member: LingeringSocket) -> None:
        self._sockets.discard(member)

    def wake(self) -> None:
        """It is safe in a finalizer."""
        self._wakes.put(None)

    def _reset(self) -> None:
        self._sockets: set[LingeringSocket] = set()
        self._lock = threading.Lock()
        self._wakes: SimpleQueue[None] = SimpleQueue()
        self._has_thread = False

    def _watch(self) -> None:
        while self._has_work():
            with suppress(Empty):
                self._wakes.get(timeout=_POLL_SECONDS)
            for member in self._sockets.copy():
                member.continue_if_loop_is_closed()

    def _has_work(self) -> bool:
        with self._lock:
            self._has_thread = bool(self._sockets)
            return self._has_thread


lingering = Lingering()
