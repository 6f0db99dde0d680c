"""The set-up: dialling, listening and the greetings."""

from __future__ import annotations

import os
import struct
from collections.abc import Callable
from ipaddress import ip_address

from ... import _native
from ...errors import RpcError, exhausted, invalid, log, unavailable
from ...options import RdmaSettings
from ..address import Address
from ..descriptors import BACKLOG, resolve
from ..link import PROTOCOL_VERSION, Link, Listener, OnArrival, other_version
from .cm import CmId, Event
from .link import Greeting, RdmaLink
from .queues import Queues
from .work import explain, perform

if not hasattr(_native, "create_event_channel"):
    raise ImportError("it was built without the headers of rdma-core")

_MAGIC = b"RRPC"
_GREETING = struct.Struct("<4sH2xHHIH")
_REFUSAL = struct.Struct("<4sHBB")
_MAX_REASON_BYTES = 140
_FOREIGN, _FULL, _FAILED = 1, 2, 3
_RESOLVE_MS = 5000
_MAX_READS = 16
_RETRIES = 7
# Credits keep a SEND from finding no receive.
_RNR_RETRIES = 0


def _read_greeting(data: bytes, address: Address) -> Greeting:
    magic, version, *fields = _GREETING.unpack_from(data.ljust(_GREETING.size, b"\0"))
    if magic == _MAGIC and version != PROTOCOL_VERSION:
        raise other_version(address, version)
    depth, _, buffer_bytes, first_credits = greeting = Greeting(*fields)
    if magic != _MAGIC or not 1 <= first_credits <= depth <= 4096 or not 2**10 <= buffer_bytes <= 2**24:
        raise RpcError("FAILED_PRECONDITION", f"{address} does not speak rdma-rpc.")
    return greeting


def _read_refusal(data: bytes, address: Address) -> RpcError:
    magic, version, cause, length = _REFUSAL.unpack_from(data.ljust(_REFUSAL.size, b"\0"))
    if magic != _MAGIC:
        return unavailable(f"Cannot connect to {address}: no rdma-rpc server listens there.")
    if version != PROTOCOL_VERSION:
        return other_version(address, version)
    message = f"{address} refused the connection: {data[_REFUSAL.size :][:length].decode(errors='replace')}"
    if cause == _FOREIGN:
        return RpcError("FAILED_PRECONDITION", message)
    return exhausted(message) if cause == _FULL else unavailable(message)


def _establish(
    step: Callable[[_native.Handle, bytes, int, int, int, int], None],
    queues: Queues,
    max_reads: int = _MAX_READS,
    max_served_reads: int = _MAX_READS,
) -> None:
    """`step` connects or accepts."""
    device = queues.device.attributes
    reads = min(_MAX_READS, max_reads, device.max_reads)
    served_reads = min(_MAX_READS, max_served_reads, device.max_served_reads)
    own = Greeting(queues.depth, served_reads if device.has_atomics else 0, queues.buffer_bytes, queues.depth)
    greeting = _GREETING.pack(_MAGIC, PROTOCOL_VERSION, *own)
    step(queues.cm_id.handle, greeting, reads, served_reads, _RETRIES, _RNR_RETRIES)


async def _resolve(address: Address) -> str:
    for ip in await resolve(address):
        if not ip_address(ip).is_loopback:
            return ip
    raise invalid(f"Cannot use {address}: RDMA has no loopback. Give the device's own address, or use shm://.")


async def _expect(cm_id: CmId, expected: str, address: Address) -> bytes:
    event = await cm_id.events.get()
    if event.type == "REJECTED":
        raise _read_refusal(event.private_data, address)
    if event.type != expected:
        raise ConnectionError(f"{event.type} ({os.strerror(-event.status) if event.status < 0 else event.status})")
    return event.private_data


async def _create(queues: Queues) -> None:
    try:
        await queues.create()
    except OSError as error:
        raise explain(error, "set up an RDMA connection") from error


async def dial(address: Address, settings: RdmaSettings) -> Link:
    ip = await _resolve(address)
    cm_id = CmId.create()
    queues = Queues(cm_id, settings)
    try:
        if settings.traffic_class is not None:
            _native.set_traffic_class(cm_id.handle, settings.traffic_class)
        _native.resolve_address(cm_id.handle, ip, address.port, settings.source_address, _RESOLVE_MS)
        await _expect(cm_id, "ADDR_RESOLVED", address)
        await perform(_native.resolve_route(cm_id.handle, _RESOLVE_MS))
        await _expect(cm_id, "ROUTE_RESOLVED", address)
        await _create(queues)
        _establish(_native.connect, queues)
        greeting = _read_greeting(await _expect(cm_id, "ESTABLISHED", address), address)
        return RdmaLink(queues, greeting, has_dialled=True)
    except BaseException:
        cm_id.close()
        queues.close()
        raise


class _Arrival:
    def __init__(self, cm_id: CmId, request: Event, settings: RdmaSettings) -> None:
        self._id = cm_id
        self._request = request
        self._queues = Queues(cm_id, settings)
        self._is_taken = False

    async def accept(self) -> Link:
        request = self._request
        try:
            greeting = _read_greeting(
                request.private_data, Address("rdma", *_native.address_of(self._id.handle, False))
            )
        except RpcError:
            self._reject(_FOREIGN, f"This server speaks version {PROTOCOL_VERSION} of rdma-rpc's protocol.")
            raise
        try:
            await _create(self._queues)
        except RpcError as error:
            log.warning("Cannot accept an RDMA client: %s", error)
            self._reject(_FULL if error.code == "RESOURCE_EXHAUSTED" else _FAILED, error.message)
            raise
        _establish(_native.accept, self._queues, request.initiator_depth, request.responder_resources)
        link = RdmaLink(self._queues, greeting, has_dialled=False)
        self._is_taken = True
        return link

    async def refuse(self, reason: str) -> None:
        self._reject(_FULL, reason)

    def discard(self) -> None:
        if not self._is_taken:
            self._id.close()
            self._queues.close()

    def _reject(self, cause: int, reason: str) -> None:
        text = reason.encode()[:_MAX_REASON_BYTES]
        _native.reject(self._id.handle, _REFUSAL.pack(_MAGIC, PROTOCOL_VERSION, cause, len(text)) + text)


class _Listener:
    def __init__(self, cm_id: CmId, address: Address, settings: RdmaSettings, on_arrival: OnArrival) -> None:
        self.address = address._replace(port=_native.address_of(cm_id.handle, True)[1])
        self._id = cm_id
        self._settings = settings
        self._on_arrival = on_arrival
        cm_id.on_event = self._on_event

    def close(self) -> None:
        self._id.close()

    def _on_event(self, event: Event) -> None:
        if event.request is not None:
            self._on_arrival(_Arrival(event.request, event, self._settings))
        elif event.type == "DEVICE_REMOVAL":
            log.error("The device of %s was removed. Listen again once it is back.", self.address)
            self.close()


async def listen(address: Address, settings: RdmaSettings, on_arrival: OnArrival) -> Listener:
    ip = await _resolve(address)
    cm_id = CmId.create()
    try:
        # It counts on iWARP only. Elsewhere the accepting end takes the class from the client's request.
        if settings.traffic_class is not None:
            _native.set_traffic_class(cm_id.handle, settings.traffic_class)
        _native.listen(cm_id.handle, ip, address.port, BACKLOG)
    except OSError:
        cm_id.close()
        raise
    return _Listener(cm_id, address, settings, on_arrival)
