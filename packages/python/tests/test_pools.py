import asyncio
import gc
import os
import random

import numpy as np
import pytest
from conftest import fails, serving, until

from rdma_rpc import Limits, Pool, RpcError, Server, connect, move


def test_arrays_never_overlap_and_return_with_their_last_view():
    pool, chance, views = Pool(2**16), random.Random(1), {}
    for mark in range(1, 500):
        if len(views) == 10:
            del views[chance.choice(list(views))]
        array = pool.empty(chance.randint(1, 500), np.int32)
        array[:] = mark
        views[mark] = array[::-1].reshape(-1, 1)
        assert all((view == its_mark).all() for its_mark, view in views.items())
    del array
    views.clear()
    whole = pool.empty(2**16, np.uint8)
    with fails("RESOURCE_EXHAUSTED", "0 of its 65,536 bytes are free"):
        pool.empty(1, np.uint8)
    del pool
    whole[:] = 1


def test_move_takes_an_adjacent_part_of_a_block_once():
    array = Pool(64).empty(8, np.float32)
    with fails("INVALID_ARGUMENT", "pool.empty()"):
        move(np.zeros(1))
    with fails("INVALID_ARGUMENT", "adjacent"):
        move(array[::2])
    move(array)
    assert not array.flags.writeable
    with fails("FAILED_PRECONDITION", "moved already"):
        move(array[:1])


async def test_every_kind_of_message_carries_blocks_and_gives_them_back(dial):
    server, pool, notes = Server(), Pool(2**12), []
    server.method("a/note")(lambda block, call: notes.append(block.view(np.float32).tolist()))

    @server.method("a/relay")
    async def relay(items, call):
        async for whole, part in items:
            yield move(part), move(whole[:4])

    def moved(*values, skip=0):
        array = pool.empty(len(values), np.float32)
        array[:] = values
        return move(array[skip:])

    connection = await dial(server)
    await connection.send("a/note", moved(1, 2), metadata={"a": "b"})
    items = connection.stream("a/relay", ([moved(n, 0), moved(0, -n, skip=1)] for n in range(1, 4)))
    assert [np.concatenate(it).view(np.float32).tolist() async for it in items] == [[-1, 1], [-2, 2], [-3, 3]]
    await until(lambda: notes == [[1, 2]] and pool.free_bytes == pool.size)


async def test_a_stream_holds_no_block_that_its_reader_has_dropped(dial):
    server, pool = Server(), Pool(2**12)

    @server.method("a/blocks")
    async def blocks(_, call):
        for _ in range(3):
            # Not aligned, so it is copied on shm too.
            yield move(pool.empty(65, np.uint8)[1:])

    items = (await dial(server, limits=Limits(max_block_bytes=64))).stream("a/blocks", timeout=60)
    assert [len(await anext(items)) for _ in range(3)] == [64] * 3
    await items.aclose()


async def test_a_call_that_is_cancelled_at_any_step_loses_no_memory(dial):
    server, pool = Server(), Pool(2**22)

    @server.method("a/echo")
    async def echo(block, call):
        return [move(block), "x" * 100_000]

    connection = await dial(server)
    for turns in range(30):
        call = asyncio.create_task(connection.call("a/echo", move(pool.empty(2**21, np.uint8))))
        for _ in range(turns):
            await asyncio.sleep(0)
        call.cancel()
        await asyncio.wait([call])
        del call
        await until(lambda: pool.free_bytes == pool.size)
    assert len((await connection.call("a/echo", move(pool.empty(1, np.uint8))))[0]) == 1


async def test_a_pool_that_is_dropped_is_unmapped_by_its_peer(dial):
    server = Server()
    server.method("a/size")(lambda block, call: len(block))
    connection = await dial(server)
    await connection.call("a/size", move(Pool(64).empty(1, np.uint8)))
    await connection.call("a/size", "")
    before = len(os.listdir("/proc/self/fd"))
    for _ in range(20):
        await connection.call("a/size", move(Pool(64).empty(1, np.uint8)))
    await until(lambda: len(os.listdir("/proc/self/fd")) <= before)


@pytest.fixture
def no_collector():
    """A process that waits for room allocates nothing, so its collector never runs."""
    gc.disable()
    yield
    gc.enable()


async def code_of(call):
    """Unlike `fails`, it does not keep the error."""
    try:
        await call
    except RpcError as error:
        return error.code


async def test_an_array_returns_at_once_from_whatever_fails(dial, no_collector):
    pool, has_read = Pool(2**12), []

    def new():
        return pool.empty(64, np.uint8)

    def upload(blocks, call):
        for block in blocks:
            has_read.append(len(block))

    async def one_block():
        yield move(new())
        await asyncio.Event().wait()

    connection = await dial(serving(upload=upload))
    await connection.call("a/echo")
    assert await code_of(connection.call("a/echo", [new(), object()])) == "INVALID_ARGUMENT"
    assert await code_of(connection.call("a/upload", iter([[move(new()), object()]]))) == "INVALID_ARGUMENT"
    call = asyncio.create_task(connection.call("a/upload", one_block()))
    await until(lambda: has_read)
    call.cancel()
    await asyncio.wait([call])
    await until(lambda: pool.free_bytes == pool.size)
    await connection.close()
    assert await code_of(connection.grant(new(), "r")) == "UNAVAILABLE"
    await until(lambda: pool.free_bytes == pool.size)


async def test_memory_and_sockets_return_after_the_clients_event_loop_has_ended(address):
    pool, kept = Pool(2**12), []

    def new():
        return pool.empty(64, np.uint8)

    async def swap(block, call):
        kept.append(block)
        return move(new())

    async def visit(bound):
        async with await connect(bound, expose={"table": (new(), "r")}) as connection:
            return await connection.call("a/swap", move(new()))

    def has_returned():
        gc.collect()
        return pool.free_bytes == pool.size and len(os.listdir("/proc/self/fd")) <= before

    async with serving(swap=swap) as server:
        bound = await server.listen(address)
        # On TCP the server maps memory for the blocks that it receives.
        before = len(os.listdir("/proc/self/fd")) + address.startswith("tcp")
        results = [await asyncio.to_thread(asyncio.run, visit(bound)) for _ in range(3)]
        for mark, block in enumerate([*results, *kept, *(new() for _ in range(6))]):
            block[:] = mark
        assert [block[0] for block in results + kept] == list(range(6))
        del block, results[:], kept[:]
        await until(has_returned)
