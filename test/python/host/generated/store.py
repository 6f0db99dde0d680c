"""Calls the protobuf service at an address, and then serves it until its input ends."""

import asyncio
import sys

import store_pb2

from rdma_rpc import Server, connect
from rdma_rpc.protobuf import protobuf_service

Store = protobuf_service(store_pb2)


class Handlers:
    def GetItem(self, item, call):  # noqa: N802
        return item

    async def Trade(self, items, call):  # noqa: N802
        async for item in items:
            yield {"count": item.count + 1}

    ToString = GetItem


async def main(address):
    async with await connect(address) as connection:
        store = connection.client(Store)
        assert await store.GetItem({"count": 2**60}) == store_pb2.Item(count=2**60)
        assert await store.ToString() == store_pb2.Item()
        assert [item.count async for item in store.Trade([store_pb2.Item(count=3)])] == [3]
    async with Server().add(Store, Handlers()) as server:
        print(await server.listen("tcp://127.0.0.1:0"), flush=True)
        await asyncio.to_thread(sys.stdin.read)


asyncio.run(main(sys.argv[1]))
