"""The server's memory budget, and what it means for one-way messages."""

import asyncio
import gc
import time
import tracemalloc
from contextlib import suppress

import numpy as np
import pytest
from conftest import fails, serving, until

from rdma_rpc import Limits, RpcError, Server
from rdma_rpc.load import budget, host_memory

KIB, MIB = 2**10, 2**20


def budget_of(server):
    return server._settings.endpoint.budget


def stop_reading(connection):
    """As a stopped process does."""
    link = connection._catalogue.session.link
    if connection.transport == "tcp":
        link._transport.pause_reading()
    else:
        link.poll = lambda: False


@pytest.fixture(autouse=True)
def quick_checks(monkeypatch):
    monkeypatch.setattr(budget, "_CHECK_SECONDS", 0.1)


async def test_inputs_count_until_their_handlers_end_and_small_calls_pass(dial):
    may_end = asyncio.Event()

    async def hold(_, call):
        await may_end.wait()

    server = serving(hold=hold, options={"max_memory_bytes": MIB})
    greedy, other = await dial(server), await dial(server)
    first = asyncio.create_task(greedy.call("a/hold", bytes(2 * MIB)))
    await until(lambda: budget_of(server).used_bytes > 2 * MIB)
    with fails("RESOURCE_EXHAUSTED", "max_memory_bytes"):
        await greedy.call("a/hold", 1)
    assert await other.call("a/echo", 1) == 1
    may_end.set()
    await first
    await greedy.call("a/hold", bytes(2 * MIB))
    assert budget_of(server).used_bytes == 0


async def test_unread_items_count(dial):
    async def stall(_, call):
        await asyncio.Future()

    server = serving(stall=stall, options={"max_memory_bytes": MIB})
    connection = await dial(server)
    uploads = [asyncio.create_task(connection.call("a/stall", iter([bytes(200 * KIB)]))) for _ in range(10)]
    with fails("RESOURCE_EXHAUSTED", "max_memory_bytes"):
        await asyncio.gather(*uploads)
    assert budget_of(server).used_bytes < 1.5 * MIB
    for upload in uploads:
        upload.cancel()
    await until(lambda: budget_of(server).used_bytes == 0)


async def test_clients_that_read_no_replies_stay_within_the_budget_and_are_dropped(dial, caplog):
    used = []

    async def large(_, call):
        used.append(budget_of(server).used_bytes)
        return bytes(MIB)

    server = serving(large=large, options={"max_memory_bytes": 8 * MIB, "limits": Limits(max_message_bytes=2 * MIB)})
    healthy, *stalled = [await dial(server, reconnect=False) for _ in range(5)]
    for connection in stalled:
        connection.declare("a/large")
        stop_reading(connection)
    calls = [asyncio.create_task(connection.call("a/large")) for connection in stalled for _ in range(32)]
    await until(lambda: "Dropping the connection" in caplog.text and budget_of(server).used_bytes < 8 * MIB)
    assert max(used) < 12 * MIB
    async with asyncio.timeout(60):
        while True:
            with suppress(RpcError):
                assert len(await healthy.call("a/large")) == MIB
                break
    for call in calls:
        call.cancel()
    await asyncio.gather(*calls, return_exceptions=True)


@pytest.mark.parametrize("fate", ["sent", "refused"])
async def test_an_item_is_freed_without_the_collector_when_it_leaves_the_budget(dial, fate):
    async def items(_, call):
        while True:
            yield array

    array, server = np.ones(4 * MIB, np.uint8), serving(items=items)
    connection = await dial(server)
    await connection.call("a/echo")
    (session,) = server._sessions
    session.account.accepts = lambda _: fate == "sent"
    connection.declare("a/items")
    gc.disable()
    tracemalloc.start()
    try:
        # The reader takes nothing, so the stream gets no credit for a second item.
        input, _, options = connection._capture("a/items", None, None, None, None, False, None)
        call = await connection._start("a/items", input, True, options)
        await until(lambda: call.items.is_ready)
        call.items.discard()
        await until(lambda: budget_of(server).used_bytes < MIB)
        assert tracemalloc.get_traced_memory()[0] < MIB
    finally:
        tracemalloc.stop()
        gc.enable()


async def test_one_way_messages_outlast_their_timeout_and_a_full_budget(dial):
    notes = []

    def note(request, call):
        time.sleep(0.002)
        notes.append([request[0], call.remaining])

    connection = await dial(serving(note=note, options={"threads": 1, "max_memory_bytes": 64 * KIB}))
    await connection.call("a/echo")
    sent = []
    for number in range(100):
        with suppress(RpcError):
            await connection.send("a/note", [number, "x" * 8000], timeout=0.02)
            sent.append([number, float("inf")])
    await until(lambda: len(notes) == len(sent))
    assert notes == sent and len(sent) > 30


@pytest.mark.parametrize("closer", ["client", "server"])
async def test_a_close_delivers_one_way_messages_past_its_grace(dial, closer):
    notes = []
    server = serving(note=lambda number, call: notes.append(time.sleep(0.002) or number[0]), options={"threads": 1})
    connection = await dial(server)
    for number in range(30):
        await connection.send("a/note", [number, bytes(MIB if number == 29 and closer == "client" else 0)])
    await until(lambda: notes)
    if closer == "client":
        await connection.close(1e-6)
    await server.close(1e-6)
    assert notes == list(range(30))


async def test_a_close_without_grace_counts_the_one_way_messages_that_it_drops(dial, caplog):
    def note(_, call):
        while not call.cancelled:
            time.sleep(0.001)

    server = serving(note=note, options={"threads": 1})
    connection = await dial(server)
    for _ in range(4):
        await connection.send("a/note")
    await connection.call("a/echo")
    await server.close(0)
    assert "drops 3 one-way messages" in caplog.text


async def test_as_a_last_resort_one_way_messages_close_the_largest_holder(dial, caplog):
    async def hold(_, call):
        await asyncio.Future()

    server = serving(hold=hold, options={"max_memory_bytes": MIB, "limits": Limits(max_message_bytes=MIB)})
    for size in 800, 1000, 800, 800, 800:
        connection = await dial(server, reconnect=False)
        await connection.send("a/hold", bytes(size * KIB))
        await until(lambda session=connection._catalogue.session: session.outbox.is_empty)
    await until(lambda: "Dropping the connection" in caplog.text)
    assert "its 1,02" in caplog.text and "1 one-way messages" in caplog.text


@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/", {"memory.max": "536870912\n"}),
        ("0::/pod/app", {"pod/memory.max": "536870912\n", "pod/app/memory.max": "max\n"}),
        ("5:cpu:/a\n4:memory:/docker/abc", {"memory/memory.limit_in_bytes": "536870912\n"}),
    ],
)
def test_the_default_budget_is_a_quarter_of_the_container(groups, files, tmp_path, monkeypatch):
    for name, text in {"own": groups, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(host_memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(host_memory, "_GROUPS", tmp_path)
    assert budget_of(Server()).max_bytes == 128 * MIB
