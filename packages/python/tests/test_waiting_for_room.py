import asyncio

import numpy as np
import pytest
from conftest import fails, until

from rdma_rpc import Limits, Pool, Server, connect, move
from rdma_rpc.wire import frames


async def start(waiting):
    task = asyncio.create_task(waiting)
    await asyncio.sleep(0)
    return task


async def test_alloc_waits_for_room_and_clears_it():
    pool = Pool(128)
    held = pool.empty((4, 8), np.float32)
    held[:] = 1
    with fails("DEADLINE_EXCEEDED"):
        await pool.alloc(1, timeout=0.01)
    with fails("RESOURCE_EXHAUSTED", "never fit"):
        await pool.alloc(129)
    cancelled, waiting = await start(pool.alloc(128)), await start(pool.alloc((2, 16), np.int32))
    cancelled.cancel()
    holders = [held]
    del held
    await asyncio.to_thread(holders.clear)
    assert (await waiting).tolist() == [[0] * 16] * 2


async def test_a_request_that_fits_passes_a_large_one():
    pool = Pool(1024)
    kept = await pool.alloc(64)
    large = await start(pool.alloc(1024))
    for _ in range(3):
        await pool.alloc(512, timeout=0)
    del kept
    assert len(await large) == 1024


async def test_small_requests_cannot_starve_a_large_one():
    pool = Pool(1024)
    held = await pool.alloc(64)
    large = await start(pool.alloc(1024))
    # Each is taken before the last is dropped, so the pool is never empty by itself.
    held = await pool.alloc(64)
    later = await start(pool.alloc(64))
    assert not later.done()
    del held
    assert len(await large) == 1024
    del large
    await later


async def test_an_overtaker_that_is_kept_holds_others_back_only_briefly():
    pool = Pool(1024)
    held = await pool.alloc(64)
    large = await start(pool.alloc(1024))
    held = await pool.alloc(64)
    await pool.alloc(64, timeout=30)
    del held
    await large


@pytest.mark.parametrize("sent_bytes", [64, 2048])
async def test_a_sender_that_stops_after_its_offers_holds_up_no_other(address, sent_bytes):
    server, pool = Server(limits=Limits(max_block_bytes=4096)), Pool(2**20)
    server.method("a/size")(lambda block, call: len(block))

    def copied(size):
        """Not aligned, so it is copied on shm too."""
        return move(pool.empty(size + 1, np.uint8)[1:])

    async with server, await connect(bound := await server.listen(address)) as other:
        stopped, answers = await connect(bound), []
        await stopped.call("a/size", copied(1))
        stopped._catalogue.session.inbox.on_frame = lambda kind, *_: answers.append(kind)
        calls = [await start(stopped.call("a/size", copied(sent_bytes))) for _ in range(100)]
        await until(lambda: frames.TAKEN in answers)
        assert await other.call("a/size", copied(1024), timeout=10) == 1024
        await stopped.close(0)
        await asyncio.gather(*calls, return_exceptions=True)
        assert await other.call("a/size", copied(4096), timeout=10) == 4096
