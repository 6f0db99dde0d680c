"""What `stats()` returns. Totals include the connections that have ended."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from time import monotonic

from .calls.endpoint import Endpoint
from .errors import Data
from .load.call_queue import CallQueue
from .load.host_memory import process_bytes
from .session import Session


@dataclass(frozen=True, kw_only=True)
class Stats:
    connections: int
    active_calls: int
    calls: int
    failed_calls: int
    bytes_sent: int
    bytes_received: int
    sends: int
    credit_stalls: int
    pinned_bytes: int
    """Of the whole process."""


@dataclass(frozen=True, kw_only=True)
class ServerStats(Stats):
    shed_calls: int
    queued_calls: int
    """Those that wait for the event loop, a thread or a batch."""
    queue_delay: float
    """The seconds that the oldest of them has waited."""
    memory_bytes: int
    max_memory_bytes: float
    batches: int
    batched_calls: int
    batch_wait: float
    """The total seconds that those calls waited for their batches."""


class ServerWatcher(ABC):
    """Middleware that also reports on the servers that use it."""

    @abstractmethod
    def watch_server(self, stats: Callable[[], ServerStats]) -> Callable[[], None]:
        """Returns the function that a server calls when it has closed."""

    @abstractmethod
    def on_batch(self, method: str, waits: Sequence[float]) -> None: ...


def stats_of(endpoint: Endpoint, sessions: Iterable[Session]) -> Stats:
    """A metrics exporter calls this from its own thread, so collections are copied before they are read."""
    counts = endpoint.counts
    live = [session for session in list(sessions) if session.closed_by is None]
    return Stats(
        connections=len(live),
        active_calls=sum(len(it.caller.calls) + len(it.callee.calls) for it in live)
        + sum(call.ended_by is None for call in list(endpoint.unattended)),
        calls=counts.calls,
        failed_calls=counts.failed_calls,
        bytes_sent=counts.bytes_sent + sum(it.outbox.sent_bytes for it in live),
        bytes_received=counts.bytes_received + sum(it.received_bytes for it in live),
        sends=counts.sends + sum(it.outbox.sends for it in live),
        credit_stalls=counts.credit_stalls + sum(it.outbox.stalls for it in live),
        pinned_bytes=process_bytes("VmPin"),
    )


def server_stats_of(endpoint: Endpoint, sessions: Iterable[Session]) -> ServerStats:
    counts = endpoint.counts
    queues: list[CallQueue[Data]] = [endpoint.dispatcher.queue, endpoint.threads.queue, *endpoint.batch_queues]
    arrivals = [arrived_at for queue in queues for arrived_at in queue.arrivals()]
    now = monotonic()
    return ServerStats(
        **asdict(stats_of(endpoint, sessions)),
        shed_calls=counts.shed_calls,
        queued_calls=len(arrivals),
        queue_delay=now - min(arrivals, default=now),
        memory_bytes=endpoint.budget.used_bytes,
        max_memory_bytes=endpoint.budget.max_bytes,
        batches=counts.batches,
        batched_calls=counts.batched_calls,
        batch_wait=counts.batch_wait,
    )
