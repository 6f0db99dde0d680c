"""Reads what memory_owner.py offers, in each way. A task answers with its bytes a second, or with its bytes."""

import asyncio
import os
import random
import sys
from collections.abc import Awaitable, Callable
from functools import partial
from multiprocessing import resource_tracker
from multiprocessing.shared_memory import SharedMemory

import grpc
import msgpack
import numpy as np
from memory_data import MIB, PAGE_BYTES, SHAPES, TABLE_BYTES, WEIGHTS_BYTES, table_contents
from numpy.typing import NDArray
from serving import GRPC_OPTIONS
from tasks import answer, per_second

from rdma_rpc import Pool, connect

Weights = dict[str, NDArray[np.float32]]
PAGE_STARTS = random.Random(1).sample(range(0, TABLE_BYTES, PAGE_BYTES), 64)


def check(weights: Weights) -> float:
    for index, (name, shape) in enumerate(SHAPES.items()):
        assert (weights[name].shape, weights[name].item(0), weights[name].item(-1)) == (shape, index, index), name
    return sum(tensor.nbytes for tensor in weights.values())


async def main(address: str, grpc_address: str, shared_name: str) -> None:
    connection, expected = await connect(address), table_contents()
    download = grpc.aio.insecure_channel(grpc_address, list(GRPC_OPTIONS.items())).unary_stream("/bench.Bench/Download")
    shared = SharedMemory(shared_name)
    # Otherwise this process would unlink the owner's memory when it ends.
    resource_tracker.unregister(f"/{shared_name}", "shared_memory")
    table, region = np.frombuffer(shared.buf, np.uint8), connection.region("table", "r")
    pool = Pool(5 * MIB + WEIGHTS_BYTES)
    block, pages = pool.empty(MIB, np.uint8), list(pool.empty((len(PAGE_STARTS), PAGE_BYTES), np.uint8))

    def read_block() -> Awaitable[None]:
        return connection.read(region[:MIB], into=block)

    async def copy_block() -> None:
        block[:] = table[:MIB]

    def read_pages() -> Awaitable[None]:
        return connection.read([region[start : start + PAGE_BYTES] for start in PAGE_STARTS], into=pages)

    async def copy_pages() -> None:
        for start, page in zip(PAGE_STARTS, pages, strict=True):
            page[:] = table[start : start + PAGE_BYTES]

    async def measure(
        operation: Callable[[], Awaitable[None]], starts: list[int], targets: list[NDArray[np.uint8]], ms: float
    ) -> float:
        for target in targets:
            target[:] = 0
        rate = await per_second(operation, ms)
        assert all((it == expected[at : at + len(it)]).all() for at, it in zip(starts, targets, strict=True))
        return rate * sum(map(len, targets))

    async def read_weights(into: Pool | None) -> float:
        into = into or Pool(WEIGHTS_BYTES)
        described = await connection.call("weights/describe")
        weights = {name: into.empty(it["shape"], np.dtype(it["type"])) for name, it in described.items()}
        await connection.read([connection.region(name, "r") for name in weights], into=list(weights.values()))
        return check(weights)

    async def download_weights() -> float:
        call, weights = download(b""), {}
        for name, it in msgpack.unpackb(await call.read()).items():
            weights[name] = np.frombuffer(await call.read(), it["type"]).reshape(it["shape"])
        assert await call.read() is grpc.aio.EOF
        return check(weights)

    await answer(
        {
            "read-block": partial(measure, read_block, [0], [block]),
            "copy-block": partial(measure, copy_block, [0], [block]),
            "read-pages": partial(measure, read_pages, PAGE_STARTS, pages),
            "copy-pages": partial(measure, copy_pages, PAGE_STARTS, pages),
            "read-weights": partial(read_weights, pool),
            "read-weights-into-new-pool": partial(read_weights, None),
            "download-weights": download_weights,
        }
    )
    await connection.close()
    # The shared memory cannot be closed while arrays view it.
    os._exit(0)


asyncio.run(main(*sys.argv[1:]))
