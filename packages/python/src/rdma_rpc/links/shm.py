"""The link of docs/protocol/shm.md."""

from __future__ import annotations

import asyncio
import errno
import os
import socket
import struct
from collections.abc import Callable
from contextlib import ExitStack

from ..errors import RpcError, exhausted, protocol_error
from ..forks import keep_from_children
from ..memory.blocks import Block, Span
from ._shm import Rings, create_memfd
from .address import Address
from .descriptors import BACKLOG, SocketListener, readable
from .link import PROTOCOL_VERSION, Key, Link, Listener, OnArrival, Receiver, other_version
from .poller import PolledLink
from .shm_socket import MAX_PACKET_BYTES, PACKET, REFUSAL, WELCOME, ControlSocket, check_memory

_AREA_BYTES = 528_384
_CREDENTIALS = struct.Struct("iII")
# A ring full of records takes no more polls than this to empty.
_POLLS_OF_A_RING = 16


class ShmLink(PolledLink):
    max_batch_bytes = 65_528
    shares_memory = True

    def __init__(self, address: Address, control: socket.socket, memory_fd: int, is_listener: bool) -> None:
        super().__init__(address)
        self._control = ControlSocket(control)
        self._rings = Rings(memory_fd, control.fileno(), is_listener)
        self._wanted_bytes = 0

    def start(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._control.start(self)
        self._poller.activate(self)

    def send(self, batch: bytes) -> bool:
        is_sent = self._rings.send(batch)
        if not is_sent:
            self._wanted_bytes = len(batch)
        self._poller.activate(self)
        return is_sent

    def close(self, lingers: bool) -> None:
        """There is nothing to wait for: the peer reads the ring through its own mapping."""
        self._receiver = None
        if self.released.is_set():
            return
        self.released.set()
        self._poller.remove(self)
        self._rings.close()
        self._control.leave()

    def grant(self, span: Span, is_gift: bool) -> Key:
        return self._control.grant(span, is_gift)

    def end_grant(self, key: Key) -> None:
        self._control.end_grant(key)

    async def read(self, key: Key, into: memoryview) -> None:
        # A turn of the loop for each chunk lets other calls pass.
        await asyncio.sleep(0)
        into[:] = self._control.find(key, len(into)).bytes.data[key.addr : key.addr + len(into)]

    def keep(self, key: Key, size: int, on_release: Callable[[], None]) -> Block:
        return self._control.keep(key, size, on_release)

    def poll(self) -> bool:
        inbox = self._poller.inbox
        length = self._rings.take(inbox)
        if length < 0:
            self._fail(protocol_error("it corrupted a ring"))
        elif length > 0 and self._receiver is not None:
            self._receiver.on_batch(inbox[:length])
        if self._wanted_bytes and self._receiver is not None and self._rings.has_room(self._wanted_bytes):
            self._wanted_bytes = 0
            self._receiver.on_writable()
            return True
        return length != 0

    def arm(self) -> None:
        self._rings.arm(self._wanted_bytes > 0)

    def disarm(self) -> None:
        self._rings.disarm()

    def shares_core(self) -> bool:
        return self._rings.shares_core()

    def on_packet(self) -> None:
        self._poller.activate(self)

    def on_end(self, error: RpcError | None) -> None:
        for _ in range(_POLLS_OF_A_RING):
            if self._receiver is None or not self.poll():
                break
        self._fail(error or self._lost("the peer closed it, or its process ended"))


def _new_socket() -> socket.socket:
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET | socket.SOCK_NONBLOCK)


def _path_of(address: Address) -> str:
    return f"\0rdma-rpc/{address.host}"


def _check_user(control: socket.socket, address: Address) -> None:
    _, user, _ = _CREDENTIALS.unpack(control.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size))
    if user != os.geteuid():
        raise RpcError("PERMISSION_DENIED", f"The peer at {address} is user {user}. Run both ends as one user.")


async def dial(address: Address) -> Link:
    control = _new_socket()
    keep_from_children(control)
    try:
        while (failure := control.connect_ex(_path_of(address))) == errno.EAGAIN:
            # The backlog is full, and a Unix socket has no way to wait for room.
            await asyncio.sleep(0.01)
        if failure != 0:
            raise OSError(failure, os.strerror(failure))
        _check_user(control, address)
        while True:
            await readable(control.fileno())
            if link := _read_welcome(control, address):
                return link
    except BaseException:
        control.close()
        raise


def _read_welcome(control: socket.socket, address: Address) -> Link | None:
    packet, fds, _, _ = socket.recv_fds(control, MAX_PACKET_BYTES, 1)
    try:
        if len(packet) < PACKET.size:
            raise ConnectionError("the listener closed the connection")
        kind, version, _ = PACKET.unpack_from(packet)
        if kind == REFUSAL:
            raise exhausted(f"{address} refused the connection: {packet[PACKET.size :].decode(errors='replace')}")
        if kind != WELCOME:
            return None
        if version != PROTOCOL_VERSION:
            raise other_version(address, version)
        return ShmLink(address, control, check_memory(fds, _AREA_BYTES), is_listener=False)
    finally:
        for fd in fds:
            os.close(fd)


class _Arrival:
    def __init__(self, control: socket.socket, address: Address) -> None:
        self._socket = control
        self._address = address
        self._is_taken = False

    async def accept(self) -> Link:
        _check_user(self._socket, self._address)
        memory_fd = create_memfd(_AREA_BYTES)
        try:
            socket.send_fds(self._socket, [PACKET.pack(WELCOME, PROTOCOL_VERSION, 0)], [memory_fd])
            link = ShmLink(self._address, self._socket, memory_fd, is_listener=True)
        finally:
            os.close(memory_fd)
        self._is_taken = True
        return link

    async def refuse(self, reason: str) -> None:
        _check_user(self._socket, self._address)
        self._socket.send(PACKET.pack(REFUSAL, 0, 0) + reason.encode())

    def discard(self) -> None:
        if not self._is_taken:
            self._socket.close()


async def listen(address: Address, on_arrival: OnArrival) -> Listener:
    with ExitStack() as on_failure:
        listening = on_failure.enter_context(_new_socket())
        listening.bind(_path_of(address))
        listening.listen(BACKLOG)
        on_failure.pop_all()
    return SocketListener(listening, address, lambda control: on_arrival(_Arrival(control, address)))
