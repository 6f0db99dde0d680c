"""The open link of docs/protocol/rdma.md: batches, credits and closing."""

from __future__ import annotations

import asyncio
import errno
import os
import struct

from ..errors import RpcError, exhausted, protocol_error, unavailable
from ..forks import keep_from_children
from ..memory.blocks import Span
from ._rdma import CmId
from .address import Address
from .link import LINGER_SECONDS, Key, Receiver
from .poller import PolledLink

QUEUE_DEPTH = 24
BUFFER_BYTES = 8192
# Two spares for credit batches, and one for the goodbye.
_SLOTS = QUEUE_DEPTH + 3
_HEADER = struct.Struct("<HH")
_DATA, _CREDIT, _GOODBYE = 1, 2, 3
_READ_ATTEMPTS = 16
_SMALLEST_PACKET_BYTES = 256
_HARMLESS_EVENTS = ("RDMA_CM_EVENT_ESTABLISHED", "RDMA_CM_EVENT_TIMEWAIT_EXIT")


def create_queues(cm_id: CmId) -> int:
    try:
        return cm_id.create_queues(_SLOTS, _HEADER.size + BUFFER_BYTES)
    except OSError as error:
        raise explain(error, "set up an RDMA connection") from error


def explain(error: OSError, what: str) -> RpcError:
    if error.errno == errno.ENOMEM:
        return exhausted(f"Cannot {what}: locked memory has run out ({error.filename}). Raise it with `ulimit -l`.")
    return unavailable(f"Cannot {what}: {error}.")


class RdmaLink(PolledLink):
    def __init__(self, cm_id: CmId, completion_fd: int, peer_depth: int, peer_buffer_bytes: int, dialled: bool) -> None:
        super().__init__(Address("rdma", *cm_id.peer_address()))
        self.max_batch_bytes = min(BUFFER_BYTES, peer_buffer_bytes)
        self._id = cm_id
        self._fds = (completion_fd, cm_id.event_fd())
        self._peer_depth = peer_depth
        self._credits = peer_depth
        self._owed = 0
        self._dialled = dialled
        # As iWARP requires, the listener sends nothing before it has received.
        self._may_send = dialled
        self._is_blocked = False
        self._has_said_goodbye = False
        self._read_is_over = asyncio.Event()
        self._read_is_over.set()
        self._linger: asyncio.TimerHandle | None = None
        keep_from_children(self)

    def fileno(self) -> int:
        return -1 if self.released.is_set() else self._fds[1]

    def start(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self.loop.add_reader(self._fds[0], self._on_completion)
        self.loop.add_reader(self._fds[1], self._on_event)
        self._poller.activate(self)
        if self._dialled:
            self.send(b"")

    def send(self, batch: bytes) -> bool:
        self._poller.activate(self)
        self._is_blocked = not self._has_room()
        if self._is_blocked:
            return False
        self._credits -= 1
        self._post(_DATA, batch)
        return True

    def grant(self, span: Span, is_gift: bool) -> Key:
        try:
            return Key(*self._id.grant(span.view()))
        except OSError as error:
            raise explain(error, f"move {span.size:,} bytes") from error

    def end_grant(self, key: Key) -> None:
        self._id.end_grant(key.rkey)

    async def read(self, key: Key, into: memoryview) -> None:
        """After packet loss Soft-RoCE can complete a READ without its answer, so the last packet's place is marked."""
        tail = into[-min(16, (len(into) - 1) % _SMALLEST_PACKET_BYTES + 1) :]
        for _ in range(_READ_ATTEMPTS):
            tail[:] = mark = os.urandom(len(tail))
            await self._read_once(key, into)
            if tail != mark:
                return
        raise unavailable(f"A read got no data in {_READ_ATTEMPTS} attempts. Check the network for loss.")

    def close(self, lingers: bool) -> None:
        was_open, self._receiver = self._receiver is not None, None
        if self.released.is_set():
            return
        if lingers and was_open and self._may_send:
            self._linger = self.loop.call_later(LINGER_SECONDS, self.close, False)
            self._poller.activate(self)
            return
        if self._linger is not None:
            self._linger.cancel()
        self.released.set()
        self._read_is_over.set()
        self._poller.remove(self)
        for fd in self._fds:
            self.loop.remove_reader(fd)
        self._id.disconnect()
        self._id.close()

    def poll(self) -> bool:
        try:
            has_received = self._receive()
        except OSError as error:
            self._fail(self._lost(error))
        except RpcError as error:
            self._fail(error)
        else:
            if self._linger is not None and not self.released.is_set():
                self._say_goodbye()
            elif self._receiver is not None:
                if not self._read_is_over.is_set() and not self._id.is_reading():
                    self._read_is_over.set()
                    has_received = True
                if self._is_blocked and self._has_room():
                    self._is_blocked = False
                    self._receiver.on_writable()
                    return True
                if self._owed * 2 >= QUEUE_DEPTH and self._id.free_sends() > 0:
                    self._post(_CREDIT)
            return has_received
        return True

    def arm(self) -> None:
        self._id.arm()

    async def _read_once(self, key: Key, into: memoryview) -> None:
        if self._receiver is not None:
            try:
                self._id.read(*key, into)
            except OSError as error:
                raise explain(error, "receive a span") from error
            self._read_is_over.clear()
            self._poller.activate(self)
            await self._read_is_over.wait()
        if self._receiver is None:
            raise self._lost("it is closed")

    def _has_room(self) -> bool:
        return self._may_send and self._credits > 0 and self._id.free_sends() > 0

    def _post(self, kind: int, body: bytes = b"") -> None:
        owed, self._owed = self._owed, 0
        try:
            self._id.send(_HEADER.pack(kind, owed) + body, kind == _GOODBYE)
        except OSError as error:
            # Not from within `send`, whose caller expects to be left as it was.
            self.loop.call_soon(self._fail, self._lost(error))

    def _receive(self) -> bool:
        """`take` has reposted a buffer by the time its credit is owed."""
        inbox = self._poller.inbox
        for count in range(_SLOTS):
            if self.released.is_set() or (length := self._id.take(inbox)) < 0:
                return count > 0
            kind, credits = _HEADER.unpack_from(inbox)
            self._credits += credits
            if length < _HEADER.size or kind not in (_DATA, _CREDIT, _GOODBYE) or self._credits > self._peer_depth:
                raise protocol_error("a batch has a malformed header")
            self._may_send = True
            if kind == _GOODBYE:
                raise self._lost("the peer closed it")
            if kind == _DATA:
                self._owed += 1
                if self._owed > QUEUE_DEPTH:
                    raise protocol_error("it sent a batch without credit")
                if self._receiver is not None:
                    self._receiver.on_batch(inbox[_HEADER.size : length])
        return True

    def _say_goodbye(self) -> None:
        if not self._has_said_goodbye and self._id.free_sends() > 0:
            self._has_said_goodbye = True
            self._post(_GOODBYE)
        # On iWARP a completion does not show that the peer has the data, so the peer disconnects.
        elif self._has_said_goodbye and self._id.free_sends() == _SLOTS and not self._id.is_iwarp():
            self.close(lingers=False)

    def _on_completion(self) -> None:
        self._id.acknowledge()
        self._poller.activate(self)

    def _on_event(self) -> None:
        event = self._id.next_event()
        if event is not None and event[0] not in _HARMLESS_EVENTS:
            # DISCONNECTED can overtake the last batches.
            self.poll()
            self._fail(self._lost(event[0]))
