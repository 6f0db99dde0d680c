import asyncio
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
from conftest import fails

from rdma_rpc import Pool, Server, connect, move

# From Python 3.12 on, for a process with threads.
pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")


def in_child(work):
    if (child := os.fork()) == 0:
        status = 1
        try:
            work()
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def test_a_child_reads_the_pool_and_its_writes_stay_private(address):
    pool = Pool(128)
    array, freed = pool.empty(64, np.uint8), pool.empty(64, np.uint8)
    array[:] = freed[:] = 1
    del freed

    async def move_own_array():
        server = Server()
        server.method("a/sum")(lambda block, call: int(block.sum()))
        async with server, await connect(await server.listen(address)) as connection:
            own = pool.empty(128, np.uint8)
            own[:] = 3
            assert await connection.call("a/sum", move(own)) == 384

    def work():
        array[:] += 1
        asyncio.run(move_own_array())
        assert (array == 2).all()
        with fails("FAILED_PRECONDITION", "forked"):
            move(array)

    in_child(work)
    assert [*array, *pool.empty(64, np.uint8)] == [1] * 128


async def test_a_child_cannot_change_a_block_that_has_arrived(dial):
    server, array = Server(), Pool(64).empty(1, np.uint8)

    @server.method("a/fork")
    async def fork(block, call):
        in_child(lambda: block.fill(2))
        return int(block[0])

    array[0] = 1
    assert await (await dial(server)).call("a/fork", move(array)) == 1


async def test_a_child_keeps_no_address_taken(address):
    server = Server()
    bound = await server.listen(address)
    started, has_started = os.pipe()
    if (child := os.fork()) == 0:
        os.write(has_started, b"\0")
        signal.pause()
    try:
        os.read(started, 1)
        await server.close()
        async with Server() as successor:
            assert await successor.listen(bound) == bound
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
        for fd in started, has_started:
            os.close(fd)


EXITS_THROUGH_THE_LOOP = """
import asyncio, os, sys, time
from rdma_rpc import Server, connect

def fork():
    if (child := os.fork()) == 0:
        sys.exit(3)
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), end=" ")

async def main():
    server = Server()
    server.method("a/in_thread")(lambda seconds, call: time.sleep(seconds))
    async with server, await connect(await server.listen(sys.argv[1]), reconnect=False, keepalive=None) as connection:
        await connection.call("a/in_thread", 0)
        # From Python 3.12 on, a child cannot leave the task that forked it.
        asyncio.get_running_loop().call_soon(fork)
        print(await connection.call("a/in_thread", 0.05))

asyncio.run(main())
"""


def test_a_child_that_unwinds_the_event_loop_leaves_its_parent_serving(address):
    command = [sys.executable, "-W", "ignore", "-c", EXITS_THROUGH_THE_LOOP, address]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (result.stdout, result.stderr) == ("3 None\n", "")
