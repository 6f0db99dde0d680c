from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from math import inf
from typing import TYPE_CHECKING

from ..errors import Code, Data, RpcError, log
from ..load.budget import Budget
from ..load.call_queue import CallQueue
from ..load.dispatcher import Dispatcher
from ..load.threads import Threads

if TYPE_CHECKING:
    from .incoming_call import IncomingCall

# A close polls, so that the end of a handler need not notify anyone.
_POLL_SECONDS = 0.005
_STUCK_SECONDS = 30
# How long a close waits for the `finally` blocks of the handlers that it has cancelled.
_UNWIND_SECONDS = 2


@dataclass(slots=True)
class Counts:
    """Totals. Those of traffic lack the connections that are still open."""

    calls: int = 0
    failed_calls: int = 0
    shed_calls: int = 0
    credit_stalls: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0
    sends: int = 0
    batches: int = 0
    batched_calls: int = 0
    batch_wait: float = 0


@dataclass(frozen=True)
class LoadOptions:
    """The defaults are a client's, which serves no calls."""

    max_memory_bytes: float = inf
    threads: int = 1
    max_stream_threads: int = 1
    shed_load: bool = False


class Endpoint:
    """What the calls of a server, or of a client, share across its connections."""

    def __init__(
        self, load: LoadOptions, max_message_bytes: int, serve: Callable[[IncomingCall], Awaitable[object]]
    ) -> None:
        self.sheds = load.shed_load
        self.budget = Budget(load.max_memory_bytes, max_message_bytes)
        self.dispatcher = Dispatcher(load.shed_load)
        self.threads = Threads(load.threads, load.max_stream_threads, load.shed_load)
        self.serve = serve
        """Runs a call's handler, inside the middleware if there is any."""
        self.counts = Counts()
        self.unattended: set[IncomingCall] = set()
        """The handlers that no caller waits for: those of one-way messages, and those that outlive their calls."""
        self.batch_queues: set[CallQueue[Data]] = set()
        self.batch_observers: list[Callable[[str, list[float]], None]] = []
        """Told the method of each batch, and how long each of its calls has waited."""
        self.observer: Callable[[str, Code | None, float], None] | None = None
        """Told the method, the error's code and the seconds of each call that has been served."""

    async def finish_handlers(self, deadline: float, delivers: bool) -> None:
        """Ends the handlers that have outlived their connections. `deadline` is by the event loop's clock."""
        loop = asyncio.get_running_loop()
        while loop.time() < deadline and any(call.ended_by is None for call in self.unattended):
            await asyncio.sleep(_POLL_SECONDS)
        # One-way messages still start after the grace, for as long as their queue moves.
        left, moved_at = inf, 0.0
        while (waiting := sum(not it.started_at and it.ended_by is None for it in self.unattended)) and delivers:
            if waiting < left:
                left, moved_at = waiting, loop.time()
            if loop.time() > moved_at + _STUCK_SECONDS:
                break
            await asyncio.sleep(_POLL_SECONDS)
        if waiting:
            log.warning("The server closes, and drops %d one-way messages that have not started.", waiting)
        for call in list(self.unattended):
            call.cancel(RpcError("CANCELLED", "The server has closed."))
        deadline = loop.time() + _UNWIND_SECONDS
        while self.unattended and loop.time() < deadline:
            await asyncio.sleep(_POLL_SECONDS)
        self.threads.close()
