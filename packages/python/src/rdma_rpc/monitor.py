"""Serves `rdma-rpc top`, as docs/protocol/reflection.md describes. It observes calls only while somebody watches."""

from __future__ import annotations

import asyncio
import os
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from itertools import accumulate
from time import monotonic

from .calls.call import Call
from .calls.endpoint import Endpoint
from .errors import Code, Data, exhausted, unavailable
from .load.host_memory import process_bytes
from .options import check_integer
from .stats import Stats

WATCH = "rdma-rpc.monitor/watch"
# Each watcher adds to the cost of every call.
_MAX_WATCHERS = 16


class _Tally:
    """One method's calls in one interval."""

    def __init__(self) -> None:
        self._errors: Counter[Code] = Counter()
        # Rounded to two figures, so that the size does not grow with the number of calls.
        self._microseconds: Counter[float] = Counter()

    def add(self, code: Code | None, seconds: float) -> None:
        self._microseconds[float(f"{seconds * 1e6:.2g}")] += 1
        if code is not None:
            self._errors[code] += 1

    def report(self, name: str) -> dict[str, object]:
        calls = self._microseconds.total()
        report: dict[str, object] = {"name": name, "calls": calls, "errors": dict(self._errors)}
        if calls:
            values = sorted(self._microseconds)
            ranks = list(zip(values, accumulate(self._microseconds[value] for value in values), strict=True))
            report["latencyUs"] = {
                figure: next(value for value, rank in ranks if rank >= share * calls)
                for figure, share in {"median": 0.5, "p99": 0.99, "max": 1}.items()
            }
        return report


class Monitor:
    def __init__(self, endpoint: Endpoint, stats: Callable[[], Stats]) -> None:
        self._endpoint = endpoint
        self._stats = stats
        self._watchers: dict[Call, defaultdict[str, _Tally]] = {}
        self._closed = asyncio.Event()

    def close(self) -> None:
        """A watcher must not hold up a graceful close."""
        self._closed.set()

    async def watch(self, request: Data, call: Call) -> AsyncIterator[dict[str, object]]:
        given = request.get("intervalMs") if isinstance(request, dict) else None
        interval = check_integer("intervalMs", given, 100, 3_600_000) / 1000
        if len(self._watchers) >= _MAX_WATCHERS:
            raise exhausted(f"The server has its limit of {_MAX_WATCHERS} watchers. End one.")
        tallies = self._watchers[call] = defaultdict(_Tally)
        self._endpoint.observer = self._on_served
        before, since = self._stats(), monotonic()
        try:
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(interval):
                        await self._closed.wait()
                        raise unavailable("The server is closing.")
                stats, now = self._stats(), monotonic()
                sample = _sample(before, stats, now - since, tallies)
                before, since = stats, now
                # A method that has been seen once keeps its row.
                tallies.update({name: _Tally() for name in tallies})
                yield sample
        finally:
            del self._watchers[call]
            if not self._watchers:
                self._endpoint.observer = None

    def _on_served(self, method: str, code: Code | None, seconds: float) -> None:
        if method != WATCH:
            for tallies in self._watchers.values():
                tallies[method].add(code, seconds)


def _sample(before: Stats, now: Stats, seconds: float, tallies: dict[str, _Tally]) -> dict[str, object]:
    return {
        "pid": os.getpid(),
        "intervalMs": seconds * 1000,
        "connections": now.connections,
        "activeCalls": now.active_calls,
        "bytesReceived": now.bytes_received - before.bytes_received,
        "bytesSent": now.bytes_sent - before.bytes_sent,
        # Python has no heap of its own to measure, so these two are the process's private and its shared pages.
        "memory": {
            "rssBytes": process_bytes("VmRSS"),
            "heapUsedBytes": process_bytes("RssAnon"),
            "externalBytes": process_bytes("RssShmem"),
            "pinnedBytes": now.pinned_bytes,
        },
        "methods": [tally.report(name) for name, tally in tallies.items()],
    }
