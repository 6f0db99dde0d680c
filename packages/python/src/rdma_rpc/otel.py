"""Traces and metrics on the OpenTelemetry API, with the names that the Node.js package uses."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import lru_cache
from math import inf
from time import monotonic
from typing import TypeAlias

from .calls.caller_middleware import CallerSide
from .calls.failures import public_code
from .calls.middleware import Middleware, MiddlewareCall, Next
from .errors import Code, RpcError
from .links.address import parse_address
from .stats import ServerStats, ServerWatcher

try:
    from opentelemetry import context, metrics, propagate, trace
    from opentelemetry.propagators.textmap import TextMapPropagator
except ImportError as error:
    raise ImportError("rdma_rpc.otel needs the package opentelemetry-api 1.30 or later. Install it.") from error

__all__ = ["telemetry"]

_Attributes: TypeAlias = dict[str, str | int]

_SCOPE = "rdma-rpc"
# A handler that refuses a bad request has not failed, so only these mark its span as an error.
_HANDLER_FAULTS = ("UNKNOWN", "DEADLINE_EXCEEDED", "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS")
# The usual boundaries begin at 5 ms, where nearly every call here would share one bucket.
_BUCKET_SECONDS = [
    *(0.000005, 0.00001, 0.000025, 0.00005, 0.0001, 0.00025, 0.0005, 0.001, 0.0025),
    *(0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10),
]
_BUCKET_SIZES = [2**power for power in range(11)]


def telemetry(
    *,
    tracer_provider: trace.TracerProvider | None = None,
    meter_provider: metrics.MeterProvider | None = None,
    propagator: TextMapPropagator | None = None,
) -> Middleware:
    """Middleware for both ends that records a span and a duration for each call. The options replace the global ones.

    It records no payload, metadata or error message, as those can hold secrets.
    """
    tracer = trace.get_tracer(_SCOPE, tracer_provider=tracer_provider)
    return _Telemetry(tracer, metrics.get_meter(_SCOPE, meter_provider=meter_provider), propagator)


class _Telemetry(ServerWatcher):
    def __init__(self, tracer: trace.Tracer, meter: metrics.Meter, propagator: TextMapPropagator | None) -> None:
        def histogram(name: str, unit: str, description: str, buckets: Sequence[float]) -> metrics.Histogram:
            return meter.create_histogram(name, unit, description, explicit_bucket_boundaries_advisory=buckets)

        self._tracer = tracer
        self._propagator = propagator
        self._durations = {
            "caller": histogram("rpc.client.call.duration", "s", "The duration of outgoing calls.", _BUCKET_SECONDS),
            "handler": histogram("rpc.server.call.duration", "s", "The duration of incoming calls.", _BUCKET_SECONDS),
        }
        self._batch_size = histogram("rdma_rpc.server.batch.size", "{call}", "The calls in each batch.", _BUCKET_SIZES)
        self._batch_wait = histogram(
            "rdma_rpc.server.batch.wait", "s", "How long each call waited for its batch.", _BUCKET_SECONDS
        )
        self._load = _load_metrics(meter)

    async def __call__(self, call: MiddlewareCall, next: Next) -> None:
        propagator = self._propagator or propagate.get_global_textmap()
        identity: _Attributes = {"rpc.system.name": _SCOPE, "rpc.method": call.method}
        if isinstance(call, CallerSide):
            parent, kind = context.get_current(), trace.SpanKind.CLIENT
            identity |= _describe_address("server", call.address)
        else:
            texts = {key: value for key, value in call.metadata.items() if isinstance(value, str)}
            parent, kind = propagator.extract(texts, context.Context()), trace.SpanKind.SERVER
        span = self._tracer.start_span(call.method, parent, kind, identity)
        inside = trace.set_span_in_context(span, parent)
        if call.side == "caller":
            propagator.inject(call.metadata, inside)
        outcome: _Attributes = {"rpc.status_code": "OK"}
        started_at = monotonic()
        token = context.attach(inside)
        try:
            await next()
        except BaseException as thrown:
            outcome["rpc.status_code"] = code = _code_of(call, thrown)
            if call.side == "caller" or code in _HANDLER_FAULTS:
                outcome["error.type"] = code
                span.set_status(trace.StatusCode.ERROR)
            raise
        finally:
            context.detach(token)
            self._durations[call.side].record(monotonic() - started_at, identity | outcome, inside)
            # Only the span names the peer: on a metric, each client's port would make a new series.
            if call.peer is not None and span.is_recording():
                outcome |= {"network.transport": call.peer.transport}
                outcome |= _describe_address("network.peer", call.peer.address)
            span.set_attributes(outcome)
            span.end()

    def watch_server(self, stats: Callable[[], ServerStats]) -> Callable[[], None]:
        return self._load.watch(stats)

    def on_batch(self, method: str, waits: Sequence[float]) -> None:
        attributes = {"rpc.method": method}
        self._batch_size.record(len(waits), attributes)
        for wait in waits:
            self._batch_wait.record(wait, attributes)


class _LoadMetrics:
    """The load of the servers that share a meter, read when the metrics are collected."""

    def __init__(self, meter: metrics.Meter) -> None:
        self._servers: list[Callable[[], ServerStats]] = []
        # The counter must not fall when a server closes.
        self._shed_by_closed = 0
        shed = self._observing(lambda each: self._shed_by_closed + sum(it.shed_calls for it in each))
        delay = self._observing(lambda each: max((it.queue_delay for it in each), default=0))
        usage = self._observing(lambda each: sum(it.memory_bytes for it in each))
        limit = self._observing(lambda each: sum(it.max_memory_bytes for it in each))
        prefix = "rdma_rpc.server"
        meter.create_observable_counter(f"{prefix}.calls.shed", [shed], "{call}", "Calls that were shed.")
        meter.create_observable_gauge(f"{prefix}.queue.delay", [delay], "s", "The age of the oldest call that waits.")
        meter.create_observable_up_down_counter(f"{prefix}.memory.usage", [usage], "By", "The memory budget in use.")
        meter.create_observable_up_down_counter(f"{prefix}.memory.limit", [limit], "By", "The memory budget.")

    def watch(self, stats: Callable[[], ServerStats]) -> Callable[[], None]:
        def stop() -> None:
            self._servers.remove(stats)
            self._shed_by_closed += stats().shed_calls

        self._servers.append(stats)
        return stop

    def _observing(
        self, measure: Callable[[list[ServerStats]], float]
    ) -> Callable[[metrics.CallbackOptions], Iterable[metrics.Observation]]:
        def observe(_: metrics.CallbackOptions) -> Iterable[metrics.Observation]:
            each = [stats() for stats in list(self._servers)]
            value = measure(each)
            return [metrics.Observation(value)] if (each or self._shed_by_closed) and value != inf else []

        return observe


# The SDK keeps only the first callbacks that a meter is given for a name, so every telemetry() must share them.
_load_metrics = lru_cache(maxsize=None)(_LoadMetrics)


def _code_of(call: MiddlewareCall, thrown: BaseException) -> Code:
    if isinstance(thrown, asyncio.CancelledError):
        return "CANCELLED"
    if call.side == "handler":
        return public_code(thrown)
    return thrown.code if isinstance(thrown, RpcError) else "UNKNOWN"


@lru_cache(maxsize=1024)
def _describe_address(role: str, text: str) -> _Attributes:
    with suppress(RpcError):
        address = parse_address(text)
        return {f"{role}.address": address.host} | ({} if address.scheme == "shm" else {f"{role}.port": address.port})
    return {f"{role}.address": text}
