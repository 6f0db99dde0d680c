"""What one would write by hand: asyncio's streams, msgpack, and one write for each turn of the event loop.

The frames are those of contenders/plain-socket.ts.
"""

import asyncio
import struct
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from typing import Any

import msgpack
import numpy as np
from numpy.typing import NDArray

HEADER = struct.Struct("<IIB")
ECHO, STREAM, ITEM = 0, 2, 3
FLOATS = 1
BUFFER_BYTES = 2**24


def entry(sequence: int) -> dict[str, object]:
    """As in load/payloads.ts."""
    return {"id": 12345 + (sequence & 0x7FFF), "key": "user:1234567", "score": 0.5}


async def entries(count: int, _: object) -> AsyncIterator[object]:
    for sequence in range(count):
        yield entry(sequence)


def pack_floats(floats: NDArray[np.float32]) -> object:
    return msgpack.ExtType(FLOATS, floats.tobytes())


def unpack_floats(_: int, data: bytes) -> NDArray[np.float32]:
    return np.frombuffer(data, np.float32)


class Socket:
    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._pack = msgpack.Packer(default=pack_floats).pack
        self._unsent: list[bytes] = []

    async def receive(self) -> tuple[int, int, Any]:
        length, call_id, method = HEADER.unpack(await self._reader.readexactly(HEADER.size))
        return call_id, method, msgpack.unpackb(await self._reader.readexactly(length), ext_hook=unpack_floats)

    def send(self, call_id: int, method: int, value: object) -> None:
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._flush)
        body = self._pack(value)
        self._unsent += HEADER.pack(len(body), call_id, method), body

    def _flush(self) -> None:
        self._writer.writelines(self._unsent)
        self._unsent = []


async def serve(path: str, handler: Callable[[object, None], Awaitable[object]]) -> asyncio.Server:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        socket = Socket(reader, writer)
        try:
            while True:
                call_id, method, value = await socket.receive()
                if method == STREAM:
                    async for item in entries(value, None):
                        socket.send(call_id, ITEM, item)
                socket.send(call_id, method, await handler(value, None))
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    return await asyncio.start_unix_server(answer, path, limit=BUFFER_BYTES)


class Client:
    def __init__(self, socket: Socket) -> None:
        self._socket = socket
        self._last_id = 0
        self._pending: dict[int, asyncio.Future[object]] = {}
        self._items: asyncio.Queue[object] = asyncio.Queue()
        self._reading = asyncio.create_task(self._read())

    def echo(self, value: object) -> Awaitable[object]:
        self._last_id += 1
        reply = self._pending[self._last_id] = asyncio.get_running_loop().create_future()
        self._socket.send(self._last_id, ECHO, value)
        return reply

    async def stream(self, count: int) -> AsyncIterator[object]:
        self._socket.send(0, STREAM, count)
        while (item := await self._items.get()) is not None:
            yield item

    async def _read(self) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                call_id, method, value = await self._socket.receive()
                if method == ECHO:
                    self._pending.pop(call_id).set_result(value)
                else:
                    self._items.put_nowait(value if method == ITEM else None)


async def connect(path: str) -> Client:
    return Client(Socket(*await asyncio.open_unix_connection(path, limit=BUFFER_BYTES)))
