"""The Python clients. Each line of input names a task and a count, and the answer is how many replies were right."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator

import asyncio_peer
from asyncio_peer import entry

from rdma_rpc import connect

IN_FLIGHT = {"one": 1, "many": 64}

Echo = Callable[[object], Awaitable[object]]
Stream = Callable[[int], AsyncIterator[object]]


async def dial(address: str) -> tuple[Echo, Stream]:
    if address.startswith("unix://"):
        client = await asyncio_peer.connect(f"\0{address.removeprefix('unix://')}")
        return client.echo, client.stream
    connection = await connect(address)
    return lambda it: connection.call("bench/echo", it), lambda count: connection.stream("bench/entries", count)


async def call_each(echo: Echo, sequences: Iterator[int]) -> int:
    right = 0
    for sequence in sequences:
        sent = entry(sequence)
        right += await echo(sent) == sent
    return right


async def read_stream(items: AsyncIterator[object]) -> int:
    right = 0
    async for item in items:
        right += item == entry(right)
    return right


async def main(address: str) -> None:
    echo, stream = await dial(address)
    print("ready", flush=True)
    while line := await asyncio.to_thread(sys.stdin.readline):
        task, count = line.split()
        if task == "stream":
            right = await read_stream(stream(int(count)))
        else:
            sequences = iter(range(int(count)))
            right = sum(await asyncio.gather(*(call_each(echo, sequences) for _ in range(IN_FLIGHT[task]))))
        print(right, flush=True)


asyncio.run(main(sys.argv[1]))
