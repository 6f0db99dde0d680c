"""Answers every method of every service with the keys of its input, until standard input ends."""

import asyncio
import sys

import names_rpc

from rdma_rpc import Server, Service


async def main():
    server = Server()
    for service in vars(names_rpc).values():
        if isinstance(service, Service):
            server.add(service, dict.fromkeys(service.methods, lambda request, _: list(request)))
    print(await server.listen("tcp://127.0.0.1:0"), flush=True)
    await asyncio.to_thread(sys.stdin.read)


asyncio.run(main())
