"""One end of a connection, which python-end.fixture.js drives through the conformance suite's scenarios for memory.

The test's blocks are mapped from its process, so that it can fill and check them as it does for an end of its own.
"""

import asyncio
import os
from inspect import isawaitable

from rdma_rpc import Region, RpcError, Server, _native, connect
from rdma_rpc.memory.blocks import Block, Memory


class Puppet:
    def __init__(self):
        self.pools = {}
        # Servers, peers, regions and payloads, which the test names by their index.
        self.objects = []

    def keep(self, it):
        self.objects.append(it)
        return len(self.objects) - 1

    def restore(self, value):
        match value:
            case {"$span": [pool, path, size], "offset": offset, "length": length}:
                if pool not in self.pools:
                    fd = os.open(path, os.O_RDWR)
                    self.pools[pool] = Memory.of(_native.adopt_mapping(fd, size), size)
                    self.pools[pool].is_pool = True
                    os.close(fd)
                return Block(self.pools[pool], 0, size, lambda: None).view()[offset : offset + length]
            case {"$region": index, "offset": offset, "length": length}:
                return self.objects[index][offset : offset + length]
            case {"$object": index}:
                return self.objects[index]
            case dict():
                return {key: self.restore(it) for key, it in value.items()}
            case list():
                return [self.restore(it) for it in value]
        return value

    def describe(self, value):
        match value:
            case Region():
                details = {"access": value.access, "byteLength": len(value), "addr": value.addr, "rkey": value.rkey}
                return {"$region": self.keep(value), **details}
            case dict():
                return {key: self.describe(it) for key, it in value.items()}
            case list():
                return [self.describe(it) for it in value]
        return value

    async def run(self, command, call):
        target, name, arguments, options = self.restore(command)
        try:
            result = getattr(target or self, name)(*arguments, **options)
            return {"result": self.describe(await result if isawaitable(result) else result)}
        except RpcError as error:
            return {"code": error.code, "message": error.message}

    async def listen(self, address, **options):
        """Returns the bound address, and the end that will belong to its first client."""
        server, end = Server(**options), Accepted()
        for name in "hello", "deliver", "collect":
            server.method(f"Courier/{name}")(getattr(end, f"on_{name}"))
        return [await server.listen(address), self.keep(end), self.keep(server)]

    async def connect(self, address, **options):
        return self.keep(await connect(address, reconnect=False, **options))


class Accepted:
    """A server cannot call its client, so the client collects what this end passes."""

    def __init__(self):
        self.inbox, self.outbox = [], asyncio.Queue()

    def __getattr__(self, name):
        return getattr(self.peer, name)

    def post(self, payload):
        self.outbox.put_nowait(payload)

    def take(self):
        return self.inbox.pop()

    async def on_hello(self, _, call):
        self.peer = call.peer

    async def on_deliver(self, payload, call):
        self.inbox.append(payload)

    async def on_collect(self, _, call):
        return await self.outbox.get()
