"""Decides which inputs form the next batch, and when it runs."""

from __future__ import annotations

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextvars import Context
from dataclasses import dataclass
from functools import partial
from math import inf
from time import monotonic
from typing import NamedTuple

from ..calls.incoming_call import IncomingCall
from ..errors import Data, RpcError
from ..load.call_queue import CallQueue, Cost, Overload
from ..load.threads import HandlerThread, Threads
from ..load.worker import Outcome
from .batch import fail_batch, run_async_batch, run_batch
from .entries import Entry
from .mailbox import Mailbox

# Calls that arrived together start over a few turns of the event loop, and belong in one batch.
_GATHERING_TURNS = 4


class BatchOptions(NamedTuple):
    max_size: int
    max_wait: float
    concurrency: int


@dataclass(slots=True)
class _Group:
    """The waiting inputs that have one key."""

    queue: CallQueue[Entry]
    due_at: float = inf


class _Runner:
    """A thread for plain batches. In the queue for a slot it counts as a call that has started, so it is never shed."""

    arrived_at = started_at = 1.0
    deadline = inf
    cost = Cost()
    ended_by: RpcError | None = None

    def __init__(self, batcher: Batcher, threads: Threads, method: str) -> None:
        self.host = batcher
        self.thread = HandlerThread(threads, self, method, streams=False)
        self.mailbox = Mailbox(asyncio.get_running_loop())
        self.batches = 0

    def expire(self) -> None: ...

    def shed(self) -> None: ...


class Batcher:
    """Exists while its function has work. It calls `on_idle` when it has none."""

    def __init__(
        self,
        function: Callable[..., Data],
        is_async: bool,
        options: BatchOptions,
        first: IncomingCall,
        on_idle: Callable[[], object],
    ) -> None:
        self._function = function
        self._is_async = is_async
        self._options = options
        self._on_idle = on_idle
        self._endpoint = first.host.endpoint
        self._loop = first.host.loop
        self._method = first.method
        self._overload = Overload(self._endpoint.sheds)
        # In the order of their turns.
        self._groups: OrderedDict[Hashable, _Group] = OrderedDict()
        self._tasks: set[asyncio.Task[None]] = set()
        self._runners: list[_Runner] = []
        self._is_planned = False
        self._timer: asyncio.TimerHandle | None = None

    def add(self, entry: Entry) -> None:
        group = self._groups.get(entry.key)
        if group is None:
            group = self._groups[entry.key] = _Group(CallQueue(self._overload))
            self._endpoint.batch_queues.add(group.queue)
        queued = entry.queued
        wait = self._options.max_wait
        if wait and queued.deadline != inf:
            wait = min(wait, (queued.deadline - monotonic() - queued.cost.usual_seconds) / 4)
        group.due_at = min(group.due_at, queued.arrived_at + wait)
        queued.started_at = 0
        entry.leave_queue = self._remove
        group.queue.add(queued, entry)
        if not self._is_planned:
            self._plan(_GATHERING_TURNS)

    def _remove(self, entry: Entry) -> None:
        entry.leave_queue = None
        if (group := self._groups.get(entry.key)) is not None:
            group.queue.remove(entry.queued)
            if not group.queue.length:
                self._close_group(entry.key)
                if not self._is_planned:
                    self._plan(0)

    def _close_group(self, key: Hashable) -> None:
        if (group := self._groups.pop(key, None)) is not None:
            self._endpoint.batch_queues.discard(group.queue)

    def _plan(self, turns: int) -> None:
        self._is_planned = True
        self._loop.call_soon(self._on_turn, turns, context=Context())

    def _on_turn(self, turns: int) -> None:
        dispatcher = self._endpoint.dispatcher
        if turns and (dispatcher.arrivals or dispatcher.queue.length):
            self._plan(turns - 1)
        else:
            self._is_planned = False
            self._advance()

    def _advance(self) -> None:
        """Starts the batches that can start."""
        if self._timer is not None:
            self._timer.cancel()
        while len(self._tasks) + len(self._runners) < self._options.concurrency:
            # A runner without a batch waits for its slot, and takes its inputs once it has that.
            if any(not runner.batches for runner in self._runners):
                return
            if not self._find_ready(monotonic()):
                if self._groups:
                    wait = min(group.due_at for group in self._groups.values()) - monotonic()
                    self._timer = self._loop.call_later(wait, self._advance)
                break
            if self._is_async:
                self._start_task()
            else:
                self._start_runner()
        self._queue_full_batches()
        if not (self._groups or self._tasks or self._runners or self._is_planned):
            on_idle, self._on_idle = self._on_idle, lambda: None
            on_idle()

    def _queue_full_batches(self) -> None:
        """A full batch gains nothing by waiting, so its thread gets it early and need not wait for the event loop."""
        for runner in self._runners:
            may_go_on = runner.batches == 1 and not self._endpoint.threads.queue.length
            if may_go_on and self._groups and next(iter(self._groups.values())).queue.length >= self._options.max_size:
                runner.mailbox.open()
                self._submit(runner)

    def _find_ready(self, now: float) -> bool:
        """Moves the first group that is full or due to the front."""
        for key, group in self._groups.items():
            if group.due_at <= now or group.queue.length >= self._options.max_size:
                self._groups.move_to_end(key, last=False)
                return True
        return False

    def _take(self) -> list[Entry]:
        """The next batch of the group at the front. It is empty if all of its calls have ended or are shed."""
        now, size = monotonic(), self._options.max_size
        key, group = next(iter(self._groups.items()))
        # Another key's calls can use the room that shedding leaves in this batch.
        has_rivals = len(self._groups) > 1
        batch: list[Entry] = []
        while len(batch) < size and (entry := group.queue.take(now, 0 if has_rivals else size - len(batch))):
            entry.leave_queue = None
            entry.queued.started_at = now
            batch.append(entry)
        if not group.queue.length:
            self._close_group(key)
        else:
            self._groups.move_to_end(key)
        if batch:
            self._count([now - entry.queued.arrived_at for entry in batch])
        return batch

    def _count(self, waits: list[float]) -> None:
        counts = self._endpoint.counts
        counts.batches += 1
        counts.batched_calls += len(waits)
        counts.batch_wait += sum(waits)
        for observer in self._endpoint.batch_observers:
            observer(self._method, waits)

    def _start_task(self) -> None:
        def on_done(task: asyncio.Task[None]) -> None:
            self._tasks.remove(task)
            if task.cancelled():
                fail_batch(batch, RpcError("CANCELLED", f"The batch of {self._method} was cancelled."))
            self._finish(batch)

        if batch := self._take():
            task = self._loop.create_task(run_async_batch(self._function, batch), context=Context())
            task.add_done_callback(on_done)
            self._tasks.add(task)

    def _start_runner(self) -> None:
        def on_slot() -> None:
            if self._find_ready(monotonic()):
                self._submit(runner)
            if not runner.batches:
                self._retire(runner)
            # Another batch may have been waiting for this one to get its slot.
            if not self._is_planned and (self._groups or not runner.batches):
                self._plan(0)

        runner = _Runner(self, self._endpoint.threads, self._method)
        self._runners.append(runner)
        runner.thread.with_slot(on_slot)

    def _submit(self, runner: _Runner) -> None:
        def on_done(_: Outcome[None]) -> None:
            runner.batches -= 1
            if not runner.batches:
                self._retire(runner)
            self._finish(batch)

        if not (batch := self._take()):
            return
        try:
            worker = runner.thread.own_worker()
        except RpcError as error:
            fail_batch(batch, error)
            self._loop.call_soon(self._finish, batch)
        else:
            runner.batches += 1
            worker.submit(partial(Context().run, run_batch, self._function, batch), on_done, runner.mailbox.post)

    def _retire(self, runner: _Runner) -> None:
        self._runners.remove(runner)
        runner.mailbox.close()
        runner.thread.leave()

    def _finish(self, batch: list[Entry]) -> None:
        # The next batch starts first, so that the model does not wait for the replies.
        self._advance()
        for entry in batch:
            entry.settle()
