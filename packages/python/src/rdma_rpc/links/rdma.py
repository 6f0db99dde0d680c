"""The set-up of docs/protocol/rdma.md."""

from __future__ import annotations

import asyncio
import errno
import os
import struct
from ipaddress import ip_address

from ..errors import RpcError, exhausted, invalid, log, unavailable
from ..forks import keep_from_children
from ._rdma import CmId
from .address import Address
from .descriptors import BACKLOG, readable, resolve
from .link import PROTOCOL_VERSION, Link, Listener, OnArrival
from .rdma_link import BUFFER_BYTES, QUEUE_DEPTH, RdmaLink, create_queues

_MAGIC = b"RRPC"
_GREETING = struct.Struct("<4sH2xHHI")
_REFUSAL = struct.Struct("<4sHBB")
_MAX_REASON_BYTES = 140
_FOREIGN, _FULL, _FAILED = 1, 2, 3
_RESOLVE_MS = 5000

# This end grants only reads, so it serves no atomics.
OWN_GREETING = _GREETING.pack(_MAGIC, PROTOCOL_VERSION, QUEUE_DEPTH, 0, BUFFER_BYTES)


def _read_greeting(data: bytes) -> tuple[int, int] | None:
    """The peer's queue depth and buffer size."""
    magic, version, depth, _, buffer_bytes = _GREETING.unpack_from(data.ljust(_GREETING.size, b"\0"))
    is_valid = (magic, version) == (_MAGIC, PROTOCOL_VERSION) and 1 <= depth <= 4096 and 2**10 <= buffer_bytes <= 2**24
    return (depth, buffer_bytes) if is_valid else None


def _read_refusal(data: bytes, address: Address) -> RpcError:
    magic, _, cause, length = _REFUSAL.unpack_from(data.ljust(_REFUSAL.size, b"\0"))
    if magic != _MAGIC:
        return unavailable(f"Cannot connect to {address}: no rdma-rpc server listens there.")
    message = f"{address} refused the connection: {data[_REFUSAL.size :][:length].decode(errors='replace')}"
    if cause == _FOREIGN:
        return RpcError("FAILED_PRECONDITION", message)
    return exhausted(message) if cause == _FULL else unavailable(message)


def _new_id() -> CmId:
    try:
        return CmId()
    except OSError as error:
        if error.errno not in (errno.ENODEV, errno.ENOENT):
            raise
        raise unavailable("This host has no RDMA device. `npx rdma-rpc doctor` says what is missing.") from error


async def _resolve(address: Address) -> str:
    for ip in await resolve(address):
        if not ip_address(ip).is_loopback:
            return ip
    raise invalid(f"Cannot use {address}: RDMA has no loopback. Give the device's own address, or use shm://.")


async def _expect(cm_id: CmId, expected: str, address: Address) -> bytes:
    while (event := cm_id.next_event()) is None:
        await readable(cm_id.event_fd())
    name, status, data, _ = event
    if name == "RDMA_CM_EVENT_REJECTED":
        raise _read_refusal(data, address)
    if name != expected:
        raise ConnectionError(f"{name} ({os.strerror(-status) if status < 0 else status})")
    return data


async def dial(address: Address) -> Link:
    ip = await _resolve(address)
    cm_id = _new_id()
    try:
        cm_id.resolve_address(ip, address.port, _RESOLVE_MS)
        await _expect(cm_id, "RDMA_CM_EVENT_ADDR_RESOLVED", address)
        cm_id.resolve_route(_RESOLVE_MS)
        await _expect(cm_id, "RDMA_CM_EVENT_ROUTE_RESOLVED", address)
        completion_fd = create_queues(cm_id)
        cm_id.connect(OWN_GREETING)
        greeting = _read_greeting(await _expect(cm_id, "RDMA_CM_EVENT_ESTABLISHED", address))
        if greeting is None:
            raise RpcError("FAILED_PRECONDITION", f"{address} is no rdma-rpc server of this version.")
        return RdmaLink(cm_id, completion_fd, *greeting, dialled=True)
    except BaseException:
        cm_id.disconnect()
        cm_id.close()
        raise


class _Arrival:
    def __init__(self, cm_id: CmId, data: bytes) -> None:
        self._id = cm_id
        self._greeting = _read_greeting(data)
        self._is_taken = False

    async def accept(self) -> Link:
        if self._greeting is None:
            self._reject(_FOREIGN, f"This server speaks version {PROTOCOL_VERSION} of rdma-rpc's link.")
            raise ConnectionError("its greeting is foreign")
        try:
            completion_fd = create_queues(self._id)
        except RpcError as error:
            log.warning("Cannot accept an RDMA client: %s", error)
            self._reject(_FULL if error.code == "RESOURCE_EXHAUSTED" else _FAILED, error.message)
            raise
        self._id.accept(OWN_GREETING)
        link = RdmaLink(self._id, completion_fd, *self._greeting, dialled=False)
        self._is_taken = True
        return link

    async def refuse(self, reason: str) -> None:
        self._reject(_FULL, reason)

    def discard(self) -> None:
        if not self._is_taken:
            self._id.close()

    def _reject(self, cause: int, reason: str) -> None:
        text = reason.encode()[:_MAX_REASON_BYTES]
        self._id.reject(_REFUSAL.pack(_MAGIC, PROTOCOL_VERSION, cause, len(text)) + text)


class _Listener:
    def __init__(self, cm_id: CmId, address: Address, on_arrival: OnArrival) -> None:
        self.address = address._replace(port=cm_id.local_address()[1])
        self._id = cm_id
        self._fd: int | None = cm_id.event_fd()
        self._on_arrival = on_arrival
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._fd, self._on_event)
        keep_from_children(self)

    def fileno(self) -> int:
        return -1 if self._fd is None else self._fd

    def close(self) -> None:
        if self._fd is not None:
            self._loop.remove_reader(self._fd)
        self._fd = None
        self._id.close()

    def _on_event(self) -> None:
        try:
            event = self._id.next_event()
        except OSError as error:
            log.warning("Cannot accept a client on %s: %s.", self.address, error)
            return
        if event is None:
            return
        name, _, data, request = event
        if request is not None:
            self._on_arrival(_Arrival(request, data))
        elif name == "RDMA_CM_EVENT_DEVICE_REMOVAL":
            log.error("The device of %s was removed. Listen again once it is back.", self.address)
            self.close()


async def listen(address: Address, on_arrival: OnArrival) -> Listener:
    ip = await _resolve(address)
    cm_id = _new_id()
    try:
        cm_id.listen(ip, address.port, BACKLOG)
    except OSError:
        cm_id.close()
        raise
    return _Listener(cm_id, address, on_arrival)
