"""Starts calls on the event loop.

A task costs more than the rest of a small call. So one task starts the queued calls one after another, and belongs to
the first call that awaits something or leaves a trace on it. No handler can tell that its task had run other calls.
"""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine, Generator
from contextvars import Context
from math import inf
from sys import getrefcount
from time import monotonic
from types import coroutine
from typing import Any, Protocol
from weakref import getweakrefcount

from .call_queue import CallQueue, Cost, Overload, QueuedCall

# After this much work the loop reads its links and sends replies, so that deadlines run from a call's true arrival.
_TURN_SECONDS = 0.001
# A turn has this many tasks for each that the turn before it gave to a call.
_TASK_GROWTH = 8
# Unlike `create_task`, this never starts a task at once, whatever task factory the program has set.
_lazy_task: Callable[..., asyncio.Task[None]] = asyncio.Task


class Cancellable(Protocol):
    def cancel(self) -> object: ...


class RunnableCall(QueuedCall, Protocol):
    work: Cancellable | None

    def run(self) -> Coroutine[Any, None, None]:
        """Clears `work` when it ends."""

    def watch_deadline(self) -> None: ...


class Dispatcher:
    def __init__(self, sheds: bool) -> None:
        self.queue: CallQueue[RunnableCall] = CallQueue(Overload(sheds))
        self.arrivals: deque[RunnableCall] = deque()
        """The calls that found the queue empty. Only those that their first turn leaves over need a place in it."""
        # The last task of the next turn, until it starts.
        self._next_task: asyncio.Task[None] | None = None
        self._planned_at = 0.0
        self._seconds_left: float | None = None
        self._tasks_used = 0
        # The call that is being started. It is cleared when that call first awaits something.
        self._call: RunnableCall | None = None

    def add(self, call: RunnableCall) -> None:
        if self.queue.length:
            self.queue.add(call, call)
        else:
            self.arrivals.append(call)
        # A program that cancels all tasks may have cancelled the next one before it could start.
        if self._next_task is None or self._next_task.done():
            self._plan_turn(1)

    def _plan_turn(self, tasks: int) -> None:
        loop = asyncio.get_running_loop()
        self._planned_at = monotonic()
        self._seconds_left = None
        self._tasks_used = 0
        for _ in range(tasks):
            context = Context()
            self._next_task = _lazy_task(self._start_calls(context), loop=loop, context=context)

    async def _start_calls(self, context: Context) -> None:
        task = asyncio.current_task()
        assert task is not None
        now = monotonic()
        if self._seconds_left is None:
            # Other work on the loop must not crowd new calls out, so a turn grows with it.
            self._seconds_left = max(_TURN_SECONDS, (now - self._planned_at) / 2)
        ends_at = now + self._seconds_left
        steps = self._run_calls(task, context, now, ends_at)
        suspended: Any = None
        try:
            awaited = steps.send(None)
        except StopIteration:
            pass
        else:
            assert self._call is not None
            self._tasks_used += 1
            self._call.watch_deadline()
            ends_at -= self._call.cost.resumed_seconds
            suspended = _resume(self._call.cost, steps, awaited)
        self._call = None
        self._seconds_left = ends_at - monotonic()
        if self._next_task is task:
            self._next_task = None
            while self.arrivals:
                self.queue.add(self.arrivals[0], self.arrivals.popleft())
            if self.queue.length:
                self._plan_turn(min(self.queue.length, max(1, _TASK_GROWTH * self._tasks_used)))
        if suspended is not None:
            await suspended

    async def _run_calls(self, task: asyncio.Task[None], context: Context, now: float, ends_at: float) -> None:
        references = getrefcount(task) + getweakrefcount(task)
        queue, arrivals = self.queue, self.arrivals
        call: RunnableCall | None
        while now < ends_at:
            if arrivals:
                call = arrivals.popleft()
                if (call.deadline != inf or call.ended_by is not None) and not queue.may_start(call, now):
                    continue
            elif (call := queue.take(now)) is None:
                return
            self._call, call.work = call, task
            await call.run()
            if self._call is not call:
                return
            if context or task.cancelling() or getrefcount(task) + getweakrefcount(task) != references:
                self._tasks_used += 1
                return
            now = monotonic()


@coroutine
def _resume(cost: Cost, steps: Coroutine[Any, None, None], awaited: object) -> Generator[Any, None, None]:
    """Awaits a coroutine that has started, and measures the loop's time that it takes."""
    seconds = 0.0
    while True:
        thrown = None
        try:
            yield awaited
        except BaseException as error:
            thrown = error
        resumed_at = monotonic()
        try:
            awaited = steps.send(None) if thrown is None else steps.throw(thrown)
        except StopIteration:
            cost.resumed_seconds = seconds + monotonic() - resumed_at
            return
        finally:
            del thrown
        seconds += monotonic() - resumed_at
