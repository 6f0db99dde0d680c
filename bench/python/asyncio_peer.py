"""What one would write by hand: asyncio's streams, msgpack, and one write for each turn of the event loop.

The frames are those of contenders/plain-socket.ts.
"""

import asyncio
import struct
from collections.abc import Awaitable, Callable

import msgpack
import numpy as np
from numpy.typing import NDArray

HEADER = struct.Struct("<IIB")
FLOATS = 1
BUFFER_BYTES = 2**24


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

    async def receive(self) -> tuple[int, object]:
        length, call_id, _ = HEADER.unpack(await self._reader.readexactly(HEADER.size))
        return call_id, msgpack.unpackb(await self._reader.readexactly(length), ext_hook=unpack_floats)

    def send(self, call_id: int, value: object) -> None:
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._flush)
        body = self._pack(value)
        self._unsent += HEADER.pack(len(body), call_id, 0), body

    def _flush(self) -> None:
        self._writer.writelines(self._unsent)
        self._unsent = []


async def serve(path: str, handler: Callable[[object, None], Awaitable[object]]) -> asyncio.Server:
    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        socket = Socket(reader, writer)
        try:
            while True:
                call_id, value = await socket.receive()
                socket.send(call_id, await handler(value, None))
        except (asyncio.IncompleteReadError, ConnectionError):
            writer.close()

    return await asyncio.start_unix_server(answer, path, limit=BUFFER_BYTES)
