"""Reads and writes 1 MiB of the server in contenders/rdma-rpc.ts. A task answers with its bytes a second."""

import asyncio
import sys
import zlib
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import count

import numpy as np
from tasks import answer, per_second

from rdma_rpc import Pool, connect

MIB = 2**20
# The server names a block by its size, and the Node.js client has the one of 1 MiB.
SIZE = MIB - 64


async def main(address: str) -> None:
    connection, seeds = await connect(address, timeout=300), count(1)
    region, local = await connection.call("bench/lend", SIZE), Pool(SIZE).empty(SIZE, np.uint8)

    async def measure(transfer: Callable[..., Awaitable[None]], ms: float) -> float:
        await connection.call("bench/fill", {"size": SIZE, "seed": next(seeds)})
        rate = await per_second(partial(transfer, region, local), ms)
        assert await connection.call("bench/checksum", SIZE) == zlib.crc32(local.data)
        return rate * SIZE

    await answer({"read": partial(measure, connection.read), "write": partial(measure, connection.write)})
    await connection.close()


asyncio.run(main(sys.argv[1]))
