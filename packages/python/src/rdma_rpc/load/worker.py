"""Threads that run a program's plain functions, so that those do not stop the event loop."""

from __future__ import annotations

import asyncio
import atexit
import time
from collections.abc import Callable
from contextlib import suppress
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from threading import Thread
from typing import Generic, TypeAlias, TypeVar, cast
from weakref import WeakSet, finalize

from ..encoding.snapshot import snapshot_error
from ..errors import Data, exhausted, log

T = TypeVar("T")


class Outcome(Generic[T]):
    """A result or any exception. A future cannot hold some exceptions, and lets others stop the event loop."""

    def __init__(self, value: T | None = None, error: BaseException | None = None) -> None:
        self._value = value
        self.error = error

    def take(self) -> T:
        """Lets go of the exception, which would otherwise keep its frames and their payloads in a cycle."""
        try:
            if self.error is not None:
                raise self.error
            return cast(T, self._value)
        finally:
            self._value = self.error = None


_Then: TypeAlias = Callable[[Outcome[Data]], None]
_Post: TypeAlias = Callable[[_Then, Outcome[Data]], object]
_Job: TypeAlias = tuple[Callable[[], object], _Post, _Then]


class Worker:
    """One thread, which runs jobs in their order. It ends once nothing refers to this object."""

    def __init__(self, delays_exit: bool) -> None:
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self.thread = Thread(target=_work, args=(self._jobs,), name="rdma-rpc", daemon=True)
        try:
            self.thread.start()
        except RuntimeError as error:
            raise exhausted(f"Cannot start a thread: {error}. Raise `ulimit -u`, or run fewer streams.") from None
        finalize(self, self._jobs.put, None)
        if delays_exit:
            _delaying_exit.add(self)

    def submit(self, function: Callable[[], object], then: _Then, post: _Post | None = None) -> None:
        """`then` runs on the event loop, to which `post` hands it from the thread."""
        self._jobs.put((function, post or asyncio.get_running_loop().call_soon_threadsafe, then))

    @property
    def cpu_seconds(self) -> float:
        """0 where the system does not tell."""
        if not hasattr(time, "pthread_getcpuclockid") or self.thread.ident is None:
            return 0
        return time.clock_gettime(time.pthread_getcpuclockid(self.thread.ident))


_delaying_exit: WeakSet[Worker] = WeakSet()


@atexit.register
def _finish_jobs() -> None:
    for worker in list(_delaying_exit):
        worker._jobs.put(None)
        worker.thread.join()


def _work(jobs: SimpleQueue[_Job | None]) -> None:
    while (job := jobs.get()) is not None:
        function, post, then = job
        outcome = _attempt(function)
        # The function holds the call's input, whose blocks must be released before the reply leaves.
        del job, function
        # A loop that is closed has no use for the outcome.
        with suppress(RuntimeError):
            post(then, outcome)
        del post, then, outcome


def _attempt(function: Callable[[], T]) -> Outcome[T]:
    try:
        return Outcome(function())
    except BaseException as error:
        return Outcome(error=snapshot_error(error))


class CallThread:
    """A thread and a context that one call has to itself."""

    def __init__(self) -> None:
        self.worker: Worker | None = None
        self.context = copy_context()
        self.cleanup: Callable[[], None] | None = None
        """Runs in the thread when the call leaves it."""
        self._jobs = 0

    async def run(self, prepare: Callable[[], Callable[[], T]]) -> T:
        """`prepare` is called on the event loop once the thread may run, and returns the function for it.

        A thread cannot be stopped. After a cancellation, the function runs on and its outcome is dropped.
        """
        done: asyncio.Future[Outcome[T]] = asyncio.get_running_loop().create_future()
        self.with_slot(partial(self._submit, prepare, done))
        return (await done).take()

    def with_slot(self, then: Callable[[], object]) -> None:
        """Calls `then` once the thread may run."""
        then()

    def pause(self) -> None:
        """The call is about to wait for its peer."""

    def own_worker(self) -> Worker:
        # A caller's source may block for good, as a microphone's does, and must not keep the process from ending.
        self.worker = self.worker or Worker(delays_exit=False)
        return self.worker

    def leave(self) -> None:
        """Ends the thread once its job and the clean-up have run."""
        if self.worker is not None:
            self._clean_up(lambda: None)
        self.worker = None

    def _submit(self, prepare: Callable[[], Callable[[], object]], done: asyncio.Future[Outcome[Data]]) -> None:
        if done.cancelled():
            return
        try:
            self.own_worker().submit(partial(self.context.run, prepare()), partial(self._on_outcome, done))
        except BaseException as error:
            done.set_result(Outcome(error=error))
        else:
            self._jobs += 1

    def _clean_up(self, then: Callable[[], None]) -> None:
        def on_outcome(outcome: Outcome[None]) -> None:
            if outcome.error is not None:
                log.error("Closing the source of a stream failed.", exc_info=outcome.error)
            then()

        assert self.worker is not None
        cleanup, self.cleanup = self.cleanup or (lambda: None), None
        self.worker.submit(partial(self.context.run, cleanup), on_outcome)

    def _on_outcome(self, done: asyncio.Future[Outcome[Data]], outcome: Outcome[Data]) -> None:
        self._jobs -= 1
        if not done.done():
            done.set_result(outcome)
