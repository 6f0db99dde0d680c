"""The Python servers. Every library gets coroutines as handlers, and MessagePack for small calls.

With `--release` this also runs on the last release, so it uses nothing newer.
"""

import asyncio_peer
import msgpack
import numpy as np
from numpy.typing import NDArray
from serving import run, start_grpc

from rdma_rpc import Server


async def echo(entry: object, _: object) -> object:
    return entry


async def upload(floats: NDArray[np.float32], _: object) -> float:
    """The `digest` of load/payloads.ts."""
    picked = np.arange(len(floats) - 1, 0, -max(1, int(floats[0])))
    return float(floats.nbytes + (floats[picked] * (4.0 * picked % 251 + 1)).sum())


async def take(block: NDArray[np.uint8], call: object) -> float:
    return await upload(block.view(np.float32), call)


async def serve_rdma_rpc(address: str) -> tuple[object, str]:
    server = Server()
    server.method("bench/echo")(echo)
    server.method("rows/echoPage")(echo)
    server.method("bench/entries")(asyncio_peer.entries)
    server.method("bench/upload")(upload)
    server.method("tensors/take")(take)
    return server, await server.listen(address)


async def serve_grpc(place: str) -> tuple[object, str]:
    import grpc

    pack = msgpack.Packer().pack
    methods = {
        "Echo": grpc.unary_unary_rpc_method_handler(echo, msgpack.unpackb, pack),
        "Upload": grpc.unary_unary_rpc_method_handler(upload, lambda raw: np.frombuffer(raw, np.float32), pack),
    }
    return await start_grpc(place, methods)


async def serve_by_hand(name: str) -> tuple[object, str]:
    return await asyncio_peer.serve(f"\0{name}", echo), f"unix://{name}"


run(serve_rdma_rpc, grpc=serve_grpc, unix=serve_by_hand)
