"""Offers a table and a model's weights through rdma-rpc, the table through shared_memory, and the weights by gRPC."""

import asyncio
import os
import sys
from collections.abc import AsyncIterator
from multiprocessing.shared_memory import SharedMemory

import grpc
import msgpack
import numpy as np
from memory_data import SHAPES, TABLE_BYTES, WEIGHTS_BYTES, table_contents
from serving import start_grpc

from rdma_rpc import Pool, Server

pool = Pool(TABLE_BYTES + WEIGHTS_BYTES)
weights = {name: pool.empty(shape, np.float32) for name, shape in SHAPES.items()}
for index, tensor in enumerate(weights.values()):
    tensor[...] = index


async def describe(_: object, __: object) -> object:
    return {name: {"shape": tensor.shape, "type": str(tensor.dtype)} for name, tensor in weights.items()}


async def download(_: bytes, __: object) -> AsyncIterator[bytes]:
    """The descriptions, and then each tensor's bytes as a message."""
    yield msgpack.packb(await describe(None, None))
    for tensor in weights.values():
        yield tensor.tobytes()


async def main(address: str) -> None:
    table, shared = pool.empty(TABLE_BYTES, np.uint8), SharedMemory(create=True, size=TABLE_BYTES)
    table[:] = table_contents()
    shared.buf[:] = table.data
    server = Server(expose={name: (array, "r") for name, array in (weights | {"table": table}).items()})
    server.method("weights/describe")(describe)
    _other, grpc_address = await start_grpc("127.0.0.1:0", {"Download": grpc.unary_stream_rpc_method_handler(download)})
    print(await server.listen(address), grpc_address, shared.name, flush=True)
    await asyncio.to_thread(sys.stdin.read)
    shared.unlink()
    os._exit(0)


asyncio.run(main(sys.argv[1]))
