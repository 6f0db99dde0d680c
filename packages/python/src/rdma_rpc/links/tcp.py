"""The link of docs/protocol/tcp.md."""

from __future__ import annotations

import asyncio
import socket
import ssl
import struct
from typing import cast

from ..errors import RpcError, exhausted, protocol_error, unavailable
from ..forks import keep_from_children
from .address import Address
from .descriptors import BACKLOG, SocketListener, readable, resolve
from .link import LINGER_SECONDS, PROTOCOL_VERSION, Link, Listener, OnArrival, Receiver, other_version
from .tcp_memory import TcpMemory
from .tcp_records import BATCH, LENGTHS, RECORD, SEGMENTS, record

_MAGIC = b"rdma-rpc\r\n"
_PREAMBLE = struct.Struct("<10sBBH")
_MAX_REASON_BYTES = 1024
_ACCEPTED, _FULL, _WRONG_VERSION, _NEEDS_TLS = range(4)
_TLS_HANDSHAKE = b"\x16"
_NOT_HTTP = b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\nThis port speaks rdma-rpc, not HTTP.\n"


def _preamble(verdict: int, reason: str = "") -> bytes:
    text = reason.encode()[:_MAX_REASON_BYTES]
    return _PREAMBLE.pack(_MAGIC, PROTOCOL_VERSION, verdict, len(text)) + text


class TcpLink(Link, asyncio.Protocol):
    max_batch_bytes = 65_536
    memory: TcpMemory
    _transport: asyncio.Transport

    def __init__(self, address: Address) -> None:
        super().__init__(address)
        self._chunks: list[bytes] = []
        self._missing_bytes = 0
        self._arrived = asyncio.Event()
        self._is_paused = False
        self._is_closing = False
        self.memory = TcpMemory(self._can_write, self.write)
        self._memory_goes_first = False
        self._linger: asyncio.TimerHandle | None = None

    def start(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self.certificate = self._transport.get_extra_info("peercert")
        self._transport.resume_reading()
        self.loop.call_soon(self._catch_up)

    def send(self, batch: bytes) -> bool:
        if can_write := self._can_write():
            self._transport.write(record(BATCH, batch))
        return can_write

    def close(self, lingers: bool) -> None:
        self._receiver = None
        self.memory.close(self._lost("it is closed"))
        if self._is_closing or self.released.is_set():
            return
        self._is_closing = True
        if not lingers:
            self._transport.abort()
            return
        # Closing over unread bytes sends a reset, which can overtake the last batch.
        self._linger = self.loop.call_later(LINGER_SECONDS, self._transport.abort)
        self._transport.resume_reading()
        try:
            self._transport.write_eof() if self._transport.can_write_eof() else self._transport.close()
        except OSError:
            self._transport.abort()

    async def read_preamble(self) -> tuple[int, int, str] | None:
        """The version, verdict and reason, or None if the bytes are foreign."""
        for expected in _MAGIC:
            if (await self._read(1))[0] != expected:
                return None
        _, version, verdict, length = _PREAMBLE.unpack(_MAGIC + await self._read(_PREAMBLE.size - len(_MAGIC)))
        if length > _MAX_REASON_BYTES:
            return None
        return version, verdict, (await self._read(length)).decode(errors="replace")

    def write(self, data: bytes) -> None:
        self._transport.write(data)

    async def turn_away(self, answer: bytes) -> None:
        self.write(answer)
        self.close(lingers=True)
        await self.released.wait()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        keep_from_children(self)

    @property
    def peer_ip(self) -> str:
        """With its zone, if it is a link-local IPv6 address."""
        return socket.getnameinfo(self._transport.get_extra_info("peername"), socket.NI_NUMERICHOST)[0]

    def fileno(self) -> int:
        own = None if self.released.is_set() else self._transport.get_extra_info("socket")
        return -1 if own is None else int(own.fileno())

    def connection_lost(self, exc: Exception | None) -> None:
        if self._linger is not None:
            self._linger.cancel()
        self.released.set()
        self._arrived.set()
        self._fail(self._lost(exc or "the peer closed it"))

    def pause_writing(self) -> None:
        self._is_paused = True

    def resume_writing(self) -> None:
        self._is_paused = False
        if self._receiver is not None:
            # Either can fill the socket again, so they take turns.
            self._memory_goes_first = not self._memory_goes_first
            if self._memory_goes_first:
                self.memory.on_writable()
            self._receiver.on_writable()
            self.memory.on_writable()

    def data_received(self, data: bytes) -> None:
        if self._is_closing:
            return
        self._chunks.append(data)
        self._missing_bytes -= len(data)
        if self._receiver is None:
            self._transport.pause_reading()
            self._arrived.set()
        elif self._missing_bytes <= 0:
            self._read_records()

    def _can_write(self) -> bool:
        return not (self._is_paused or self._is_closing or self._transport.is_closing())

    async def _read(self, count: int) -> bytes:
        while len(data := b"".join(self._chunks)) < count:
            if self.released.is_set():
                raise ConnectionError("the peer closed the connection during the set-up. Do both ends agree on tls?")
            self._arrived.clear()
            self._transport.resume_reading()
            await self._arrived.wait()
        self._chunks = [data[count:]]
        return data[:count]

    def _catch_up(self) -> None:
        """With what happened between the preamble and the start."""
        self._read_records()
        if self.released.is_set():
            self._fail(self._lost("the peer closed it"))

    def _read_records(self) -> None:
        data = memoryview(b"".join(self._chunks))
        at = end = 0
        while self._receiver is not None and at + RECORD.size <= len(data):
            (header,) = RECORD.unpack_from(data, at)
            kind, length = header & 0xFF, header >> 8
            if length not in LENGTHS.get(kind, ()):
                self._fail(protocol_error(f"a record of type {kind} and {length} bytes is not expected"))
                return
            end = at + RECORD.size + length
            if end > len(data):
                break
            if kind == BATCH:
                self._receiver.on_batch(data[end - length : end])
            elif kind in SEGMENTS:
                self._receiver.on_batch(data[end - length : end], kind - SEGMENTS.start)
            elif error := self.memory.on_record(kind, data[end - length : end]):
                self._fail(error)
            at = end
        self._chunks = [data[at:].tobytes()] if at < len(data) else []
        self._missing_bytes = end - len(data)


async def dial(address: Address, tls: ssl.SSLContext | None) -> Link:
    loop = asyncio.get_running_loop()
    try:
        _, link = await loop.create_connection(lambda: TcpLink(address), address.host, address.port, ssl=tls)
    except ssl.SSLCertVerificationError as error:
        message = f"The certificate of {address} is not trusted: {error.verify_message}."
        raise RpcError("UNAUTHENTICATED", message) from error
    except ssl.SSLError as error:
        message = f"The TLS handshake with {address} failed ({error.reason}). Does that server use tls?"
        raise RpcError("FAILED_PRECONDITION", message) from error
    try:
        link.write(_preamble(_ACCEPTED))
        answer = await link.read_preamble()
        if answer is None:
            raise unavailable(f"{address} is no rdma-rpc server.")
        version, verdict, reason = answer
        if verdict == _FULL:
            raise exhausted(f"{address} refused the connection: {reason}")
        if verdict == _NEEDS_TLS:
            raise RpcError("FAILED_PRECONDITION", f"{address} requires TLS. Pass an ssl.SSLContext as tls.")
        if verdict != _ACCEPTED or version != PROTOCOL_VERSION:
            raise other_version(address, version)
    except BaseException:
        link.close(lingers=False)
        raise
    return link


class _Arrival:
    def __init__(self, accepted: socket.socket, tls: ssl.SSLContext | None) -> None:
        self._socket: socket.socket | None = accepted
        self._link: TcpLink | None = None
        self._tls = tls

    async def accept(self) -> Link:
        link = await self._greet()
        link.write(_preamble(_ACCEPTED))
        self._link = None
        return link

    async def refuse(self, reason: str) -> None:
        await (await self._greet()).turn_away(_preamble(_FULL, reason))

    def discard(self) -> None:
        if self._socket is not None:
            self._socket.close()
        if self._link is not None:
            self._link.close(lingers=False)

    async def _greet(self) -> TcpLink:
        accepted, tls = self._socket, self._tls
        assert accepted is not None
        address = Address("tcp", *accepted.getpeername()[:2])
        if tls is not None:
            await readable(accepted.fileno())
            if accepted.recv(1, socket.MSG_PEEK) != _TLS_HANDSHAKE:
                tls = None
        self._socket = None
        _, link = await asyncio.get_running_loop().connect_accepted_socket(lambda: TcpLink(address), accepted, ssl=tls)
        self._link = link
        greeting = await link.read_preamble()
        if greeting is None:
            await link.turn_away(_NOT_HTTP)
        elif tls is not self._tls:
            await link.turn_away(_preamble(_NEEDS_TLS))
        elif greeting[0] != PROTOCOL_VERSION:
            await link.turn_away(_preamble(_WRONG_VERSION))
        else:
            return link
        raise ConnectionError("its preamble was refused")


async def listen(address: Address, tls: ssl.SSLContext | None, on_arrival: OnArrival) -> Listener:
    ip = (await resolve(address))[0]
    family = socket.AF_INET6 if ":" in ip else socket.AF_INET
    listening = socket.create_server((ip, address.port), family=family, backlog=BACKLOG, dualstack_ipv6=ip == "::")
    bound = address._replace(port=listening.getsockname()[1])
    return SocketListener(listening, bound, lambda accepted: on_arrival(_Arrival(accepted, tls)))
