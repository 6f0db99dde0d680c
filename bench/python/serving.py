"""What the Python servers share."""

import asyncio
import os
import sys
from collections.abc import Awaitable, Callable, Mapping

# Returns the server, and the address that it has bound.
Serve = Callable[[str], Awaitable[tuple[object, str]]]

# As in contenders/grpc.ts.
GRPC_OPTIONS = {
    "grpc.enable_channelz": 0,
    "grpc.max_receive_message_length": -1,
    "grpc.http2.lookahead_bytes": 16 * 2**20,
    "grpc.http2.max_frame_size": 2**24 - 1,
}


async def start_grpc(place: str, methods: Mapping[str, object]) -> tuple[object, str]:
    import grpc

    handler = grpc.method_handlers_generic_handler("bench.Bench", methods)
    server = grpc.aio.server(handlers=[handler], options=list(GRPC_OPTIONS.items()))
    port = server.add_insecure_port(place)
    await server.start()
    return server, f"{place.rpartition(':')[0]}:{port}"


def run(serve_rdma_rpc: Serve, **others: Serve) -> None:
    """Serves the program's argument with the library that its scheme names, until standard input ends."""

    async def main(address: str) -> None:
        kind, _, place = address.partition("://")
        _server, bound = await (others[kind](place) if kind in others else serve_rdma_rpc(address))
        print(bound, flush=True)
        asyncio.get_running_loop().add_reader(sys.stdin, os._exit, 0)
        await asyncio.Future()

    asyncio.run(main(sys.argv[1]))
