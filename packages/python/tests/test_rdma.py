"""What only the RDMA link has. It needs a device."""

import asyncio
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import fails, until

from rdma_rpc import Pool, Server, connect

MIB = 2**20


def pinned_kib():
    return int(re.search(r"VmPin:\s*(\d+)", Path("/proc/self/status").read_text())[1])


@pytest.mark.parametrize("depth", [1, 2, 3])
async def test_the_options_reach_the_device_and_short_queues_carry_large_messages(dial, address, depth):
    host = address.removeprefix("rdma://").rpartition(":")[0]
    rdma = {
        "source_address": host,
        "traffic_class": 104,
        "ack_timeout": 0.5,
        "queue_depth": depth,
        "buffer_bytes": 1024,
    }
    server, before = Server(rdma=rdma | {"relaxed_ordering": True}), pinned_kib()
    server.method("a/echo")(lambda request, call: request)
    connection = await dial(server, rdma=rdma)
    assert pinned_kib() - before <= 32
    sent = [os.urandom(size) for size in (20_000, 1, 3000)]
    assert await asyncio.gather(*(connection.call("a/echo", it) for it in sent)) == sent


async def test_a_source_address_without_a_device_fails_the_connect(address):
    async with Server() as server:
        with fails("UNAVAILABLE"):
            await connect(await server.listen(address), rdma={"source_address": "127.0.0.1"})


@pytest.mark.parametrize("windows", [True, False])
async def test_closing_unpins_everything(address, windows):
    pool, before = Pool(4 * MIB), pinned_kib()
    table, local = pool.empty(MIB, np.uint8), pool.empty(MIB, np.uint8)
    server = Server(expose={"table": (table, "r")}, rdma={"windows": windows})
    async with server, await connect(await server.listen(address), rdma={"windows": windows}) as connection:
        await connection.read(connection.region("table", "r"), local)
        assert pinned_kib() > before + 2048
    await until(lambda: pinned_kib() <= before)


async def test_a_pool_is_pinned_by_another_thread_and_unpinned_when_it_is_dropped(dial):
    table = Pool(64).empty(64, np.uint8)
    connection = await dial(Server(expose={"table": (table, "r")}))
    before, called = pinned_kib(), []
    sys.setprofile(lambda _, event, it: event == "c_call" and it.__name__ == "run" and called.append(it.__module__))
    try:
        await connection.read(connection.region("table", "r"), local := Pool(16 * MIB).empty(64, np.uint8))
    finally:
        sys.setprofile(None)
    assert "rdma_rpc._native" not in called and pinned_kib() >= before + 16 * 1024
    del local
    await until(lambda: pinned_kib() <= before)


async def test_a_child_is_told_why_it_cannot_use_rdma(dial):
    connection = await dial(Server(expose={"table": (Pool(64).empty(64, np.uint8), "r")}))
    if (child := os.fork()) == 0:
        try:
            with fails("UNAVAILABLE", "spawn"):
                asyncio.run(connect(connection.region("table", "r").peer.address))
            os._exit(0)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


UNDER_A_LIMIT = """
import asyncio, os, resource, sys
from rdma_rpc import Pool, RpcError, Server, connect, move
import rdma_rpc.links.rdma.connecting

resource.setrlimit(resource.RLIMIT_MEMLOCK, (2**22, 2**22))
# Root is exempt from the limit.
if os.geteuid() == 0:
    os.setuid(65534)

async def main():
    server, pool = Server(), Pool(2**26)
    server.method("a/sum")(lambda block, call: int(block.sum()))
    async with server, await connect(await server.listen(sys.argv[1])) as connection:
        kept = []
        for size in *[600_000] * 8, 2**23:
            kept.append(await pool.alloc(size))
            kept[-1][-1] = 1
            try:
                print(await connection.call("a/sum", move(kept[-1])), end=" ")
            except RpcError as error:
                print(error.code, "ulimit -l" in error.message)

asyncio.run(main())
"""


def test_a_pool_over_the_limit_on_locked_memory_is_pinned_in_parts(address):
    result = subprocess.run([sys.executable, "-c", UNDER_A_LIMIT, address], capture_output=True, text=True, timeout=300)
    assert (result.stdout, result.stderr) == ("1 " * 8 + "RESOURCE_EXHAUSTED True\n", "")
