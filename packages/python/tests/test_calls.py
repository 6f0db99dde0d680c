"""Python on both ends: what the cross-language suite cannot see from outside."""

import asyncio
import contextvars
import gc
import os
import threading
import weakref

import numpy as np
import pytest
from conftest import echo, fails, serving, until

from rdma_rpc import Keepalive, Limits, RpcError, Server, bytes_, connect, stream, value


async def test_declared_payloads_are_listed_and_checked(dial):
    server = Server()
    server.method("a/join", input=stream(bytes_()), output=bytes_())(lambda pieces, call: b"".join(pieces))
    connection = await dial(server)
    assert await connection.call("a/join", [b"a", np.uint8([98])]) == b"ab"
    with fails("INVALID_ARGUMENT", "must be bytes"):
        await connection.call("a/join", ["a"])
    connection.declare("a/join", input=stream(value()), output=bytes_())
    with fails("FAILED_PRECONDITION", "The input of a/join is bytes in Python, but msgpack for its peer"):
        await connection.call("a/join", [])


async def test_a_method_may_be_added_late_and_reflection_may_be_off(dial):
    server = Server(reflection=False)
    connection = await dial(server)
    with fails("UNIMPLEMENTED"):
        await connection.call("a/echo", 1)
    server.method("a/echo")(echo)
    assert await connection.call("a/echo", 1) == 1


async def test_a_handler_does_not_pass_on_the_error_of_its_own_call(dial, caplog):
    async def relay(_, call):
        await connection.call("a/secret")

    connection = await dial(serving(relay=relay, stop=lambda *_: next(iter([]))))
    for name in "a/relay", "a/stop":
        with fails("INTERNAL", "The log of the end that serves it"):
            await connection.call(name)
    assert "a/secret" in caplog.text


async def test_a_thread_learns_of_a_cancellation_and_keeps_its_place_until_it_ends(dial):
    calls, may_end = [], threading.Event()

    def work(_, call):
        calls.append(call)
        may_end.wait(60)

    connection = await dial(serving(work=work, options={"threads": 1}))
    first, second, third = (asyncio.create_task(connection.call("a/work")) for _ in range(3))
    await until(lambda: calls)
    first.cancel()
    second.cancel()
    await until(lambda: calls[0].cancelled)
    assert [await connection.call("a/echo", 1), len(calls)] == [1, 1]
    may_end.set()
    await third
    assert len(calls) == 2


async def test_leaving_a_stream_closes_the_handler_s_generator(dial):
    closed = []

    def count(_, call):
        try:
            yield from range(10**9)
        finally:
            closed.append(call.cancelled)

    async for _ in (await dial(serving(count=count))).stream("a/count"):
        break
    await until(lambda: closed == [True])


async def test_a_handler_that_closes_its_input_stops_the_caller_s_source(dial):
    closed = asyncio.Event()

    async def first(items, call):
        item = await anext(items)
        await items.aclose()
        await closed.wait()
        return item

    def source():
        try:
            yield from range(10**9)
        finally:
            closed.set()

    assert await (await dial(serving(first=first))).call("a/first", source()) == 0


async def test_a_large_call_that_is_cancelled_midway_leaves_the_connection_usable(dial):
    connection = await dial(serving(size=lambda request, call: len(request)))
    await connection.call("a/size", "")
    calls = [asyncio.create_task(connection.call("a/size", bytes(2**22))) for _ in range(7)]
    await asyncio.sleep(0)
    for call in calls[:6]:
        call.cancel()
    assert await calls[6] == 2**22


async def test_a_full_queue_refuses_new_calls(dial):
    connection = await dial(serving(size=lambda request, call: len(request)), limits=Limits(max_queued_bytes=2**20))
    await connection.call("a/size", "")
    large, small = await asyncio.gather(
        *(connection.call("a/size", bytes(n)) for n in (2**23, 1)), return_exceptions=True
    )
    assert (large, small.code, await connection.call("a/size", "a")) == (2**23, "RESOURCE_EXHAUSTED", 1)


async def test_metadata_is_checked_and_bounded(dial):
    async def tag(metadata, call):
        call.reply_metadata.update(metadata)

    connection = await dial(serving(tag=tag, options={"limits": Limits(max_metadata_bytes=64)}))
    with fails("RESOURCE_EXHAUSTED", "max_metadata_bytes"):
        await connection.call("a/tag", {}, metadata={"a": "x" * 64})
    with fails("INVALID_ARGUMENT", "'a' does not"):
        await connection.call("a/tag", {}, metadata={"a": 1})
    with fails("RESOURCE_EXHAUSTED", "reply metadata"):
        await connection.call("a/tag", {"a": "x" * 64})
    with fails("INTERNAL", "'a' does not"):
        await connection.call("a/tag", {"a": 1})


async def test_one_way_messages_wait_for_their_handlers_which_outlive_the_connection(dial):
    done, may_end = [], asyncio.Event()

    async def note(request, call):
        await may_end.wait()
        done.append(request)

    server = serving(note=note, options={"limits": Limits(stream_window_bytes=64)})
    connection = await dial(server)
    await connection.send("a/note", 1)
    await connection.send("a/note", 2)
    with fails("DEADLINE_EXCEEDED"):
        await connection.send("a/note", 3, timeout=0.05)
    await connection.call("a/echo")
    await connection.close(0)
    asyncio.get_running_loop().call_later(0.05, may_end.set)
    await server.close(60)
    assert done == [1, 2]


async def test_a_close_whose_grace_runs_out_cancels_the_calls(dial):
    calls = []

    async def hang(_, call):
        calls.append(call)
        await asyncio.Future()

    connection = await dial(serving(hang=hang))
    hanging = asyncio.create_task(connection.call("a/hang"))
    await until(lambda: calls)
    await connection.close(0.01)
    with fails("CANCELLED", "closed by this end"):
        await hanging
    with fails("FAILED_PRECONDITION", "is closed"):
        await connection.call("a/hang")
    await until(lambda: calls[0].cancelled)


async def test_a_server_s_close_waits_for_its_cancelled_handlers_to_clean_up(dial):
    steps = []

    async def hang(_, call):
        try:
            steps.append("started")
            await asyncio.Future()
        finally:
            steps.append(await asyncio.sleep(0.02, "cleaned up"))

    server = serving(hang=hang)
    await (await dial(server)).send("a/hang")
    await until(lambda: steps)
    await server.close(0)
    assert steps == ["started", "cleaned up"]


async def test_a_stall_of_the_loop_does_not_count_against_the_peer(dial):
    keepalive = Keepalive(interval=0.02, timeout=0.08)
    connection = await dial(serving(options={"keepalive": keepalive}), keepalive=keepalive, reconnect=False)
    threading.Event().wait(0.2)
    await asyncio.sleep(0.1)
    assert await connection.call("a/echo", 1) == 1


async def test_handlers_share_no_context_with_each_other_or_with_a_caller(dial):
    user = contextvars.ContextVar("user", default=None)

    async def swap(name, call):
        return user.set(name).old_value is contextvars.Token.MISSING

    connection = await dial(serving(swap=swap))
    user.set("caller")
    assert [await connection.call("a/swap", name) for name in "ab"] == [True, True]


@pytest.mark.parametrize("name", ["a/on_loop", "a/in_thread"])
async def test_an_input_is_freed_when_its_call_ends_without_the_collector(dial, name):
    seen = []

    def keep(array, call):
        seen.append(weakref.ref(array))
        if len(seen) == 2:
            raise RpcError("ABORTED", "On purpose.")

    async def on_loop(array, call):
        keep(array, call)

    connection = await dial(serving(on_loop=on_loop, in_thread=keep))
    gc.disable()
    try:
        await connection.call(name, np.ones(100_000))
        with fails("ABORTED"):
            await connection.call(name, np.ones(100_000))
        assert [array() is None for array in seen] == [True, True]
    finally:
        gc.enable()


async def test_connections_and_refusals_leave_no_descriptor_or_task(address):
    before = (os.listdir("/proc/self/fd"), asyncio.all_tasks())
    async with serving(options={"authenticate": lambda credentials, peer: credentials["token"]}) as server:
        bound = await server.listen(address)
        async with await connect(bound, credentials={"token": "t"}) as connection:
            await connection.call("a/echo", 1)
        with fails("UNAUTHENTICATED", "not accepted"):
            await connect(bound)
        with fails("RESOURCE_EXHAUSTED", "max_metadata_bytes"):
            await connect(bound, credentials={"token": "t" * 100_000}, limits=Limits(max_metadata_bytes=2**18))
    with fails("UNAVAILABLE", "Cannot connect"):
        await connect(bound)
    await until(lambda: (os.listdir("/proc/self/fd"), asyncio.all_tasks()) == before)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: Server().method("embed"), "Write service/method"),
        (lambda: Server().method("a/b", input=value), "Use value()"),
        (lambda: Server().method("a/b")(lambda request: 1), "two arguments"),
        (lambda: Limits(max_depth=1000), "from 1 to 256"),
        (lambda: Keepalive(interval=0), "above 0"),
        (lambda: Server().listen("localhost:1"), "scheme is missing"),
        (lambda: connect("tcp://::1:80"), "needs brackets"),
        (lambda: connect("tcp://127.0.0.1:1", timeout="1"), "number of seconds"),
    ],
)
async def test_a_mistake_is_named(mistake, words):
    with fails("INVALID_ARGUMENT", words):
        await mistake()
