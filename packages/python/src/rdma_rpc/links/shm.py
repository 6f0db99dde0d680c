"""The link of docs/protocol/shm.md."""

from __future__ import annotations

import asyncio
import errno
import os
import socket
import struct
from contextlib import ExitStack

from .. import _native
from ..errors import RpcError, exhausted, protocol_error
from ..forks import keep_from_children
from .address import Address
from .descriptors import BACKLOG, SocketListener, readable
from .link import PROTOCOL_VERSION, Link, Listener, OnArrival, Receiver, other_version
from .poller import PolledLink
from .shm_memory import ShmMemory
from .shm_socket import MAX_PACKET_BYTES, PACKET, REFUSAL, WELCOME, ControlSocket, adopt_memory

_AREA_BYTES = 528_384
_CREDENTIALS = struct.Struct("iII")
# A ring full of records takes no more polls than this to empty.
_POLLS_OF_A_RING = 16


class ShmLink(PolledLink):
    max_batch_bytes = 65_528

    def __init__(self, address: Address, control: socket.socket, area: _native.Mapping, is_listener: bool) -> None:
        super().__init__(address)
        self._control = ControlSocket(control)
        self.memory = ShmMemory(self._control)
        self._rings = _native.open_rings(area, is_listener, control.fileno())
        self._wanted_bytes = 0

    def start(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._control.start(self)
        self._poller.activate(self)

    def send(self, batch: bytes) -> bool:
        if self.released.is_set():
            return False
        is_sent = _native.rings_send(self._rings, batch)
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
        del self._rings
        self._control.leave()

    def poll(self) -> bool:
        inbox = self._poller.inbox
        length = _native.rings_take(self._rings, inbox)
        if length < 0:
            self._fail(protocol_error("it corrupted a ring"))
        elif length > 0 and self._receiver is not None:
            self._receiver.on_batch(inbox[:length])
        if self._wanted_bytes and self._receiver and _native.rings_have_room(self._rings, self._wanted_bytes):
            self._wanted_bytes = 0
            self._receiver.on_writable()
            return True
        return length != 0

    def arm(self) -> None:
        _native.rings_arm(self._rings, self._wanted_bytes > 0)

    def disarm(self) -> None:
        _native.rings_disarm(self._rings)

    def shares_core(self) -> bool:
        return _native.rings_share_core(self._rings)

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
        return ShmLink(address, control, adopt_memory(fds, _AREA_BYTES), is_listener=False)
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
        area = _native.create_mapping(_AREA_BYTES, True)
        socket.send_fds(self._socket, [PACKET.pack(WELCOME, PROTOCOL_VERSION, 0)], [_native.mapping_fd(area)])
        link = ShmLink(self._address, self._socket, area, is_listener=True)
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
