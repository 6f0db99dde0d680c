"""What the links need of sockets and the event loop."""

from __future__ import annotations

import asyncio
import socket
from collections.abc import Callable

from ..errors import log
from ..forks import keep_from_children
from .address import Address

BACKLOG = 1024
_PAUSE_SECONDS = 1


async def readable(fd: int) -> None:
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    loop.add_reader(fd, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(fd)


async def resolve(address: Address) -> list[str]:
    """The host's IP addresses, the preferred one first."""
    found = await asyncio.get_running_loop().getaddrinfo(address.host, None, type=socket.SOCK_STREAM)
    return [str(entry[4][0]) for entry in found]


class SocketListener:
    """Hands over each socket as it is accepted, so that the server counts a client before anything is read."""

    def __init__(self, listening: socket.socket, address: Address, on_socket: Callable[[socket.socket], None]) -> None:
        self.address = address
        self._socket = listening
        self._on_socket = on_socket
        self._loop = asyncio.get_running_loop()
        self._pause: asyncio.TimerHandle | None = None
        listening.setblocking(False)
        keep_from_children(listening)
        self._watch()

    def close(self) -> None:
        if self._pause is not None:
            self._pause.cancel()
        self._loop.remove_reader(self._socket)
        self._socket.close()

    def _watch(self) -> None:
        self._loop.add_reader(self._socket, self._accept)

    def _accept(self) -> None:
        try:
            accepted, _ = self._socket.accept()
        except (BlockingIOError, ConnectionAbortedError):
            return
        except OSError as error:
            # Out of descriptors, the socket stays readable, and trying again at once would spin.
            log.warning("Cannot accept a client on %s: %s. Check `ulimit -n`.", self.address, error)
            self._loop.remove_reader(self._socket)
            self._pause = self._loop.call_later(_PAUSE_SECONDS, self._watch)
            return
        accepted.setblocking(False)
        keep_from_children(accepted)
        self._on_socket(accepted)
