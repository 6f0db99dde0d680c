"""The threads of a server's plain handlers. A handler keeps its thread to the end, but needs a slot only to run."""

from __future__ import annotations

import asyncio
from collections import Counter
from collections.abc import Callable
from functools import partial
from time import monotonic

from ..errors import RareWarning, exhausted
from .call_queue import CallQueue, Overload, QueuedCall
from .worker import CallThread, Worker

_DEADLOCK_SECONDS = 2


class Threads:
    def __init__(self, slots: int, max_stream_threads: int, sheds: bool) -> None:
        self.queue: CallQueue[HandlerThread] = CallQueue(Overload(sheds))
        self._slots = slots
        self._max_stream_threads = max_stream_threads
        self._running: set[HandlerThread] = set()
        # The latest is used first, so that a light load keeps to few threads and their thread-local state.
        self._idle: list[Worker] = []
        self._streams: Counter[object] = Counter()
        self._stream_count = 0
        self._blocked: dict[HandlerThread, float] | None = None
        self._deadlock = RareWarning(
            "All running handlers are blocked. One of %s may hold their lock, so it resumes beyond `threads`."
        )

    def close(self) -> None:
        self._idle.clear()

    def request_slot(self, thread: HandlerThread) -> None:
        has_room = len(self._running) < self._slots
        if has_room or (thread.worker is not None and self._blocked is not None and self._blocked == self._progress()):
            self._grant(thread)
        else:
            self.queue.add(thread.call, thread)
            if thread.worker is not None:
                self._watch_for_deadlock(thread)

    def free_slot(self, thread: HandlerThread) -> None:
        self._running.discard(thread)
        if self._blocked is not None and thread in self._blocked:
            self._blocked = None
        while len(self._running) < self._slots and (waiting := self.queue.take(monotonic())) is not None:
            self._grant(waiting)

    def take_worker(self, thread: HandlerThread) -> Worker:
        host = thread.call.host
        # One connection gets at most half of what the others leave, so that it cannot shut them out.
        if thread.streams and self._streams[host] >= self._max_stream_threads - self._stream_count:
            limit = f"its share of the {self._max_stream_threads:,} threads for streams (max_stream_threads)"
            raise exhausted(f"This connection has {limit}. End some streams, or serve them with `async def`.")
        worker = self._idle.pop() if self._idle else Worker(delays_exit=True)
        if thread.streams:
            self._streams[host] += 1
            self._stream_count += 1
        return worker

    def return_worker(self, thread: HandlerThread, worker: Worker) -> None:
        if thread.streams:
            host = thread.call.host
            self._stream_count -= 1
            self._streams[host] -= 1
            if not self._streams[host]:
                del self._streams[host]
        if len(self._idle) < self._slots:
            self._idle.append(worker)

    def _grant(self, thread: HandlerThread) -> None:
        self._running.add(thread)
        thread.on_slot()

    def _progress(self) -> dict[HandlerThread, float]:
        return {thread: thread.worker.cpu_seconds if thread.worker else 0 for thread in self._running}

    def _watch_for_deadlock(self, thread: HandlerThread) -> None:
        """A handler that paused inside a lock must resume, even if those that wait for the lock fill all slots."""
        check = partial(self._check_deadlock, thread, self._progress())
        thread.timer = asyncio.get_running_loop().call_later(_DEADLOCK_SECONDS, check)

    def _check_deadlock(self, thread: HandlerThread, before: dict[HandlerThread, float]) -> None:
        if before != self._progress():
            self._watch_for_deadlock(thread)
            return
        self._deadlock.log(thread.name)
        self._blocked = before
        self.queue.remove(thread.call)
        self._grant(thread)


class HandlerThread(CallThread):
    """Takes its thread with its first slot. `leave` must be called in the end."""

    def __init__(self, threads: Threads, call: QueuedCall, name: str, streams: bool) -> None:
        super().__init__()
        self.call = call
        self.name = name
        self.streams = streams
        self.timer: asyncio.TimerHandle | None = None
        self.left: asyncio.Future[None] | None = None
        """Set by `leave` if the thread is still at work. It is done once the thread is free."""
        self._threads = threads
        self._has_slot = False
        self._awaiting_slot: list[Callable[[], object]] = []

    def own_worker(self) -> Worker:
        self.worker = self.worker or self._threads.take_worker(self)
        return self.worker

    def pause(self) -> None:
        self._has_slot = False
        self._threads.free_slot(self)

    async def resume(self) -> None:
        """Waits for a slot again, for a job that has paused."""
        granted = asyncio.Event()
        self.with_slot(granted.set)
        await granted.wait()

    def leave(self) -> None:
        if self.worker is None:
            self._threads.queue.remove(self.call)
            self._awaiting_slot.clear()
            self.cleanup = None
        if self._jobs or self.cleanup is not None:
            self.left = asyncio.get_running_loop().create_future()
            self.with_slot(partial(self._clean_up, self._free))
        else:
            self._free()

    def on_slot(self) -> None:
        self._has_slot = True
        if self.timer is not None:
            self.timer.cancel()
        while self._awaiting_slot:
            self._awaiting_slot.pop()()

    def with_slot(self, then: Callable[[], object]) -> None:
        if self._has_slot:
            then()
            return
        self._awaiting_slot.append(then)
        if len(self._awaiting_slot) == 1:
            self._threads.request_slot(self)

    def _free(self) -> None:
        worker, self.worker = self.worker, None
        if worker is not None:
            self._threads.return_worker(self, worker)
        self.pause()
        if self.left is not None:
            self.left.set_result(None)
