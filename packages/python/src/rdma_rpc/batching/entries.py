"""One input's way through a batch. `capture` runs in the batch's thread, and the rest on the event loop."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Hashable

from ..calls.incoming_call import IncomingCall
from ..calls.invocation import CAPTURED
from ..encoding.snapshot import snapshot
from ..errors import Data, RpcError
from ..load.call_queue import QueuedCall
from ..load.worker import Outcome


class Entry:
    """The input of a call that has been deferred. Settling it answers that call."""

    __slots__ = ("call", "input", "key", "queued", "leave_queue", "error")

    def __init__(self, call: IncomingCall, input: Data, key: Hashable) -> None:
        self.call = call
        self.input = input
        self.key = key
        self.queued: QueuedCall = call
        """What stands for it in the queue."""
        self.leave_queue: Callable[[Entry], None] | None = None
        """Set while it waits."""
        self.error: BaseException | None = None

    def capture(self, result: Data) -> None:
        self.call.capture(result)

    def settle(self) -> None:
        error, self.error, self.input = self.error, None, None
        self.call.complete(error)

    def cancel(self) -> None:
        """An input whose batch has begun is settled when that batch ends."""
        if self.leave_queue is not None:
            self.leave_queue(self)
            self.settle()


class AwaitedEntry(Entry):
    """The input of a batched handler that middleware, a decorator or another handler awaits."""

    def __init__(self, call: IncomingCall, input: Data, key: Hashable, is_served: bool) -> None:
        super().__init__(call, input, key)
        self.settled: asyncio.Future[Outcome[Data]] = call.host.loop.create_future()
        self._is_served = is_served
        self._result: Data = CAPTURED
        self._left: asyncio.Future[None] | None = None
        self._has_settled = False
        if not is_served:
            self.queued = _Part(self)

    def capture(self, result: Data) -> None:
        if self._is_served:
            super().capture(result)
        else:
            self._result = snapshot(result)

    def settle(self) -> None:
        self._has_settled = True
        if not self.settled.done():
            self.settled.set_result(Outcome(self._result, self.error))
        self.error = self.input = self._result = None
        if self._left is not None:
            self._left.set_result(None)

    def cancel(self) -> None:
        super().cancel()
        if not self._has_settled:
            self._left = self.call.host.loop.create_future()
            self.call.hold_until(self._left)


class _Part:
    """Stands for one input of a handler that has started, and may have many in the queue or outlive its call."""

    def __init__(self, entry: AwaitedEntry) -> None:
        self._settled = entry.settled
        self._call = call = entry.call
        self.host = call.host
        self.arrived_at = call.arrived_at
        self.deadline = call.deadline
        self.started_at = 0.0
        self.cost = call.cost

    @property
    def ended_by(self) -> RpcError | None:
        return self._call.ended_by if self._settled.done() else None

    def expire(self) -> None:
        self._call.expire()
        self._settled.cancel()

    def shed(self) -> None:
        self._call.shed()
        self._settled.cancel()
