"""A user's program on the generated module. A checker must object to the lines that say so, and to no others."""

import asyncio
import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from datetime import UTC, datetime

import numpy as np
import shop_rpc as types
from numpy.typing import NDArray
from shop_rpc import Shop, ShopClient, ShopHandlers

from rdma_rpc import Call, Connection, Server, Tensor, batched, connect


class Store(ShopHandlers):
    told: list[str]

    def __init__(self) -> None:
        self.told = []

    def put(self, item: types.ShopPutInput, call: Call) -> types.ShopPutOutput:
        if item["state"] == "sold":
            raise types.ShopPutSoldOutError({"count": len(item["note"] or "")})
        return item

    async def list(self, request: object, call: Call) -> types.ShopListOutput:
        return self.told

    def watch(self, request: types.ShopWatchInput, call: Call) -> Iterator[types.ShopWatchOutput]:
        for count in range(request["count"]):
            yield {"count": count}
        raise types.ShopWatchClosedError({"until": "Monday"}, "UNAVAILABLE")

    def sum(self, items: Iterator[types.ShopSumInput], call: Call) -> types.ShopSumOutput:
        return {"count": sum(item["count"] for item in items)}

    async def double(
        self, items: AsyncIterator[types.ShopDoubleInput], call: Call
    ) -> AsyncIterator[types.ShopDoubleOutput]:
        async for item in items:
            yield {"count": 2 * item["count"]}

    async def tell(self, news: types.ShopTellInput, call: Call) -> None:
        self.told.append(str(news))

    def plan(self, plan: types.ShopPlanInput, call: Call) -> types.ShopPlanOutput:
        return {"at": plan["step"]["at"], "next": [{"at": None}]}

    @batched()
    def classify(
        self, requests: Sequence[types.ShopClassifyInput], calls: Sequence[Call]
    ) -> Sequence[types.ShopClassifyOutputInit]:
        return [Tensor(request["image"]) for request in requests]

    def reverse(self, data: bytes, call: Call) -> bytes:
        return data[::-1]

    def shout(self, text: bytes, call: Call) -> bytes:
        return text.upper()


async def check(shop: ShopClient) -> None:
    now = datetime(2030, 1, 31, tzinfo=UTC)
    sent: types.ShopPutInputInit = {
        "id": 2**60,
        "name": "tea",
        "price": 1.5,
        "added": now,
        "photo": b"hi",
        "vector": np.ones(2, np.float32),
        "state": "open",
        "stock": {"north": [{"count": 3}]},
        "payment": {"case": "credit", "value": 7},
        "extra": None,
    }
    item = await shop.put(sent, timeout=60)
    assert (item["id"], item["note"], item["stock"]["north"][0]["isNear"]) == (2**60, None, None)
    item["state"] = "sold"
    outcomes: list[object] = []
    try:
        await shop.put(item)
    except types.ShopPutSoldOutError as error:
        outcomes.append(error.data["count"])
    try:
        async for each in shop.watch({"count": 1}):
            outcomes.append(each["count"])
    except types.ShopWatchClosedError as closed:
        outcomes.append(closed.data["until"])
    assert outcomes == [0, 0, "Monday"]
    assert await shop.sum([{"count": 1}, {"count": 2}]) == {"count": 3}
    assert [each["count"] async for each in shop.double([{"count": 4}])] == [8]
    await shop.tell(None)
    assert len(await shop.list()) == 1
    step = await shop.plan({"title": "", "level": "low", "step": {"at": now}, "shape": {"kind": "circle", "radius": 1}})
    assert step == {"at": now, "next": [{"at": None}]}
    assert (await shop.classify({"image": np.ones((3, 2), np.float32)})).shape == (3, 2)
    assert (await shop.reverse(b"ab"), await shop.shout(b"ab")) == (b"ba", b"AB")


class WrongResult(Store):
    def sum(self, items: Iterator[types.ShopSumInput], call: Call) -> types.ShopSumOutput:
        return {"count": "many"}  # wrong


class Misspelt:
    def putt(self, item: types.ShopPutInput, call: Call) -> types.ShopPutOutput:
        return item


class Contradicts(Store):
    def reverse(self, data: bytes, call: Call) -> str:  # wrong
        return ""


class WrongBatch(ShopHandlers):
    @batched()
    def shout(self, texts: list[bytes], calls: list[Call]) -> list[int]:  # wrong
        return [len(text) for text in texts]


async def mistakes(connection: Connection, item: types.ShopPutInputInit, plan: types.ShopPlanInput) -> None:
    shop = connection.client(Shop)
    Server().add(Shop, Misspelt())  # wrong
    await shop.putt(item)  # wrong
    await shop.put()  # wrong
    await shop.put(item, timeuot=1)  # wrong
    shop.watch({"cuont": 1})  # wrong
    shop.watch({})  # wrong
    await shop.sum([{"count": "1"}])  # wrong
    await shop.tell(None, on_metadata=print)  # wrong
    await shop.watch({"count": 1})  # wrong
    print((await shop.put(item))["naem"])  # wrong
    print((await shop.put(item))["name"] + 1)  # wrong
    item["state"] = "lost"  # wrong
    integers: NDArray[np.int8] = np.ones(2, np.int8)
    item["vector"] = integers  # wrong
    await shop.classify({"image": integers})  # wrong
    await shop.classify({"image": [[1.0, 2.0]]})  # wrong
    item["payment"] = {"case": "card", "value": 7}  # wrong
    plan["step"]["next"] = [{"at": "noon"}]  # wrong
    plan["both"] = {"a": "", "b": 3}  # wrong
    raise types.ShopPutSoldOutError({"count": None})  # wrong


async def main(address: str) -> None:
    """Checks the server at `address`, and then serves until its input ends."""
    async with await connect(address) as connection:
        await check(connection.client(Shop))
    async with Server().add(Shop, Store()) as server:
        print(await server.listen("tcp://127.0.0.1:0"), flush=True)
        await asyncio.to_thread(sys.stdin.read)


asyncio.run(main(sys.argv[1]))
