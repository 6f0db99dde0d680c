"""Middleware on both ends, and telemetry as one of them."""

import asyncio
import contextvars
import sys
import time

import numpy as np
import pytest
from conftest import collect, fails, serving, until
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from rdma_rpc import Pool, RpcError, Server, batched, move
from rdma_rpc.otel import telemetry

tenant = contextvars.ContextVar("tenant", default=None)


def letters(text, call):
    yield from text
    if text.endswith("!"):
        raise RpcError("ABORTED", "On purpose.")


def recording(events, name):
    async def record(call, next):
        events.append(f"{name} {call.side} {call.method}")
        try:
            await next()
        except BaseException as error:
            events.append(f"{name} {getattr(error, 'code', type(error).__name__)}")
            raise
        events.append(f"{name} OK")

    return record


async def pair(dial, server_use=(), client_use=(), **handlers):
    """Without reflection, whose calls a server's middleware would see too."""
    server = serving(**handlers, options={"use": server_use, "reflection": False, "threads": 1})
    return await dial(server, use=client_use)


async def test_middleware_wraps_every_kind_of_call_outermost_first(dial):
    events = []
    server_use, client_use = [recording(events, "c")], [recording(events, "a"), recording(events, "b")]
    connection = await pair(dial, server_use, client_use, letters=letters, divide=lambda n, call: 1 / n)

    def around(method, inner, outer):
        return [*(f"{it} a/{method}" for it in ("a caller", "b caller", "c handler")), f"c {inner}", *outer]

    assert await connection.call("a/echo", 1) == 1
    assert await collect(connection.stream("a/letters", "ab")) == ["a", "b"]
    with fails("ABORTED"):
        await collect(connection.stream("a/letters", "!"))
    with fails("INTERNAL"):
        await connection.call("a/divide", 0)
    assert events == [
        *around("echo", "OK", ["b OK", "a OK"]),
        *around("letters", "OK", ["b OK", "a OK"]),
        *around("letters", "ABORTED", ["b ABORTED", "a ABORTED"]),
        *around("divide", "ZeroDivisionError", ["b INTERNAL", "a INTERNAL"]),
    ]
    events.clear()
    await connection.send("a/echo", 1)
    await until(lambda: sorted(events) == sorted(around("echo", "OK", ["b OK", "a OK"])))


async def test_middleware_learns_of_a_deadline_and_of_a_reader_that_leaves(dial):
    events = []

    async def hang(_, call):
        yield 1
        await asyncio.Future()

    connection = await pair(dial, [recording(events, "h")], [recording(events, "c")], hang=hang)
    items = connection.stream("a/hang")
    await anext(items)
    await items.aclose()
    await until(lambda: sorted(events[2:]) == ["c CANCELLED", "h CANCELLED"])
    with fails("DEADLINE_EXCEEDED"):
        await collect(connection.stream("a/hang", timeout=0.2))
    await until(lambda: sorted(events[6:]) == ["c DEADLINE_EXCEEDED", "h DEADLINE_EXCEEDED"])


async def test_metadata_and_context_pass_through_middleware(dial):
    seen = []

    async def calling(call, next):
        call.metadata["tenant"] = "acme"
        tenant.set("caller")
        await next()
        seen.append([call.reply_metadata, call.peer.transport])

    async def handling(call, next):
        tenant.set(call.metadata["tenant"])
        await next()
        call.reply_metadata["after"] = "yes"

    def tag(items, call):
        for item in items:
            yield [item, tenant.get()]

    connection = await pair(dial, [handling], [calling], tag=tag)
    items = connection.stream("a/tag", (tenant.get() for _ in "a"), on_metadata=lambda _: seen.append(tenant.get()))
    assert await collect(items) == [["caller", "acme"]]
    assert seen == ["caller", [{"after": "yes"}, connection.transport]]


@pytest.mark.parametrize("side", ["server_use", "client_use"])
async def test_middleware_may_answer_or_replace_but_not_hide_an_error(dial, side):
    async def meddle(call, next):
        how = await call.input()
        if how == "answer":
            call.output = "answered"
        elif how == "refuse":
            raise RpcError("PERMISSION_DENIED", "No.")
        elif how == "change":
            await next()
            call.output["added"] = await call.input()
        elif how == "twice":
            await next()
            await next()
        elif how == "fail":
            with fails("ABORTED"):
                await next()
            call.output = "hidden"

    async def run(how, call):
        if how == "fail":
            raise RpcError("ABORTED", "On purpose.")
        return {"ran": True}

    connection = await pair(dial, run=run, **{side: [meddle]})
    assert await connection.call("a/run", "answer") == "answered"
    assert await connection.call("a/run", "change") == {"ran": True, "added": "change"}
    for how, code in {"refuse": "PERMISSION_DENIED", "twice": "INTERNAL", "fail": "ABORTED", "": "INTERNAL"}.items():
        with fails(code):
            await connection.call("a/run", how)


@pytest.mark.parametrize("length", [10, 10_000])
async def test_middleware_sees_payloads_as_they_were_when_they_were_handed_over(dial, length):
    sent, returned, pool, seen = np.empty(length), np.empty(length), Pool(2**20), []

    async def late(call, next):
        await asyncio.sleep(0.001)
        input = await call.input()
        await next()
        await asyncio.sleep(0.005)
        seen.append(set(input["array"]) == set(call.output["array"]))

    def copy(request, call):
        returned[:] = request["array"]
        return {"array": returned, "block": move(pool.empty(1, np.uint8)) if request["array"][0] % 2 else None}

    def start(number):
        sent[:] = number
        return connection.call("a/copy", {"array": sent})

    connection = await pair(dial, [late], [late], copy=copy)
    for _ in "the payloads are unknown", "they are known":
        results = await asyncio.gather(*[start(number) for number in range(4)])
        assert [set(result["array"]) for result in results] == [{0}, {1}, {2}, {3}]
    assert seen == [True] * 16


async def test_a_region_stays_usable_when_middleware_reads_its_payload(dial):
    async def peek(call, next):
        size = len(await call.input())
        await next()
        assert len(call.output) == size

    pool = Pool(128)
    table, into = pool.empty(8, np.uint8), pool.empty(8, np.uint8)
    table[:] = 7

    async def swap(theirs, call):
        return await call.peer.grant(table, "r")

    connection = await pair(dial, [peek], [peek], swap=swap)
    for _ in "the payloads are unknown", "they are known":
        into[:] = 0
        await connection.read(await connection.call("a/swap", await connection.grant(into, "r")), into=into)
        assert into.tolist() == [7] * 8


async def test_a_middleware_s_timeout_does_not_wait_for_the_handler_s_thread(dial):
    calls = []

    async def limit(call, next):
        try:
            await asyncio.wait_for(next(), 0.02 if call.method == "a/slow" else None)
        except TimeoutError:
            raise RpcError("ABORTED", "Too slow.") from None

    def slow(_, call):
        calls.append(call)
        while calls:
            time.sleep(0.001)

    connection = await pair(dial, [limit], slow=slow, leave=lambda *_: sys.exit(1))
    with fails("ABORTED", "Too slow"):
        await connection.call("a/slow")
    await until(lambda: calls)
    assert calls.pop().cancelled
    with fails("INTERNAL"):
        await connection.call("a/leave")


def test_use_is_checked():
    with fails("INVALID_ARGUMENT", "use must be a list"):
        Server(use=print)


async def test_telemetry_joins_nested_calls_into_one_trace_and_records_metrics(dial):
    spans, reader, tracing = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider(shutdown_on_exit=False)
    tracing.add_span_processor(SimpleSpanProcessor(spans))
    providers = {"tracer_provider": tracing, "meter_provider": MeterProvider([reader], shutdown_on_exit=False)}

    async def outer(_, call):
        with fails("NOT_FOUND"):
            await connection.call("a/inner")
        raise ValueError("secret")

    @batched()
    def inner(inputs, calls):
        return [RpcError("NOT_FOUND", "secret")]

    connection = await pair(dial, [telemetry(**providers)], [telemetry(**providers)], outer=outer, inner=inner)
    with fails("INTERNAL"):
        await connection.call("a/outer")
    ended = spans.get_finished_spans()
    assert [(it.name, it.kind.name, it.attributes["rpc.status_code"], it.status.is_ok) for it in ended] == [
        ("a/inner", "SERVER", "NOT_FOUND", True),
        ("a/inner", "CLIENT", "NOT_FOUND", False),
        ("a/outer", "SERVER", "INTERNAL", False),
        ("a/outer", "CLIENT", "INTERNAL", False),
    ]
    assert [it.parent.span_id for it in ended[:3]] == [it.context.span_id for it in ended[1:]]
    assert ended[3].attributes["network.transport"] == connection.transport and "server.address" in ended[3].attributes
    assert "secret" not in "".join(it.to_json() for it in ended)
    (scope,) = reader.get_metrics_data().resource_metrics[0].scope_metrics
    points = {metric.name: metric.data.data_points for metric in scope.metrics}
    assert [len(points.pop(f"rpc.{side}.call.duration")) for side in ("client", "server")] == [2, 2]
    assert points["rdma_rpc.server.batch.size"][0].sum == 1
    names = "batch.size", "batch.wait", "calls.shed", "memory.limit", "memory.usage", "queue.delay"
    assert sorted(points) == [f"rdma_rpc.server.{name}" for name in names]
