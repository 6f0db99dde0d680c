"""Polls the shared-memory and RDMA links of an event loop, once in each of its turns, while that pays."""

from __future__ import annotations

import asyncio
import os
from abc import abstractmethod
from contextvars import Context
from weakref import WeakValueDictionary

from ..forks import current_process
from .address import Address
from .link import Link

# Spins are counted in turns of the loop, so that they suit a slow or emulated machine as they do a fast one.
_SPIN_TURNS = 64
_MISSES_BEFORE_REST = 4
_WAITS_OF_REST = 32
# A whole ring, so that a large message takes few turns.
_INBOX_BYTES = 256 * 1024


class PolledLink(Link):
    def __init__(self, address: Address) -> None:
        super().__init__(address)
        self._poller = _pollers[id(self.loop)] = _pollers.get(id(self.loop)) or Poller(self.loop)

    @abstractmethod
    def poll(self) -> bool:
        """Returns whether it found work."""

    @abstractmethod
    def arm(self) -> None:
        """Has a descriptor become readable for whatever the next poll does not find."""

    def disarm(self) -> None:
        """Spares the peer a system call, where a link can."""

    def shares_core(self) -> bool:
        """Whether the peer waits for this processor, and so could not answer a spin."""
        return False


class Poller:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.inbox = memoryview(bytearray(_INBOX_BYTES))
        self._loop = loop
        self._process = current_process()
        self._idle_turns: dict[PolledLink, int] = {}
        self._is_scheduled = False
        # Spins in a row that found nothing, and then the waits of the rest that follows them.
        self._misses = 0
        # Handlers must not inherit the context variables of whichever task happened to wake the poller.
        self._context = Context()

    def activate(self, link: PolledLink) -> None:
        if link not in self._idle_turns:
            link.disarm()
        self._idle_turns[link] = 0
        if not self._is_scheduled:
            self._is_scheduled = True
            self._loop.call_soon(self._turn, context=self._context)

    def remove(self, link: PolledLink) -> None:
        self._idle_turns.pop(link, None)

    def _turn(self) -> None:
        if self._process.is_parent:
            return
        active = self._idle_turns
        try:
            for link in tuple(active):
                idle_turns = active.get(link)
                if idle_turns is not None:
                    self._poll(link, idle_turns)
        finally:
            # After the polls, so that the tasks that they have woken run first.
            self._is_scheduled = bool(active)
            if active:
                self._loop.call_soon(self._turn, context=self._context)

    def _poll(self, link: PolledLink, idle_turns: int) -> None:
        active = self._idle_turns
        active[link] = 0
        if link.poll():
            if idle_turns > 0:
                self._misses = 0
        elif link not in active:
            return
        elif idle_turns < _SPIN_TURNS and self._misses < _MISSES_BEFORE_REST:
            active[link] = idle_turns + 1
            if link.shares_core():
                os.sched_yield()
        else:
            del active[link]
            self._misses = (self._misses + 1) % (_MISSES_BEFORE_REST + _WAITS_OF_REST)
            link.arm()
            if link.poll() and not link.released.is_set():
                self.activate(link)


# A poller keeps its loop alive, so the loop's id is not reused while it is here.
_pollers: WeakValueDictionary[int, Poller] = WeakValueDictionary()
