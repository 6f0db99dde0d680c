"""The open link: batches, credits and closing."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from typing import NamedTuple

from ... import _native
from ...errors import RpcError, protocol_error
from ...forks import keep_from_children
from ..address import Address
from ..link import LINGER_SECONDS, Receiver
from ..poller import PolledLink
from .cm import Event
from .memory import DeviceMemory
from .queues import BIND, HEADER, RECEIVE, SEND, Queues

_DATA, _CREDIT, _GOODBYE = 1, 2, 3
_STARVED, _RECALL = 1, 2
_HARMLESS_EVENTS = ("ESTABLISHED", "TIMEWAIT_EXIT")


class Greeting(NamedTuple):
    """What an end tells the other of its receiving side."""

    queue_depth: int
    atomic_depth: int
    buffer_bytes: int
    first_credits: int


class RdmaLink(PolledLink):
    """Its own allowance is fixed: it gives all its credits at the start, and never recalls them."""

    memory: DeviceMemory

    def __init__(self, queues: Queues, peer: Greeting, has_dialled: bool) -> None:
        super().__init__(Address("rdma", *_native.address_of(queues.cm_id.handle, False)))
        self.max_batch_bytes = min(queues.buffer_bytes, peer.buffer_bytes)
        self.memory = DeviceMemory(queues, peer.atomic_depth > 0, self._activate, self._lose)
        self._queues = queues
        self._fd = _native.descriptor(queues.completions)
        self._peer_depth = peer.queue_depth
        self._credits = peer.first_credits
        self._peer_credits = queues.depth
        self._owed = 0
        # Data batches to come before the peer must have seen the last credit batch.
        self._until_credit_batch_seen = 0
        self._posted_sends = self._completed_sends = 0
        # Frames that wait for a credit. If none comes, they leave in the goodbye.
        self._waiting = b""
        self._flags = 0
        # The dialler's hello, or the answer to a recall.
        self._empty_batches_due = 1 if has_dialled else 0
        # As iWARP requires, the listener sends nothing before it has received.
        self._may_send = has_dialled
        self._is_blocked = False
        self._has_said_goodbye = False
        self._linger: asyncio.TimerHandle | None = None
        keep_from_children(self)

    def fileno(self) -> int:
        return -1 if self.released.is_set() else self._fd

    def start(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self.loop.add_reader(self._fd, self._on_readable)
        cm_id = self._queues.cm_id
        cm_id.on_event = self._on_event
        while not cm_id.events.empty():
            self.loop.call_soon(self._on_event, cm_id.events.get_nowait())
        self._activate()

    def send(self, batch: bytes) -> bool:
        if self.released.is_set():
            return False
        self._poller.activate(self)
        if len(self._waiting) + len(batch) > self.max_batch_bytes:
            self._is_blocked = True
            return False
        self._waiting += batch
        self._send_waiting()
        return True

    def close(self, lingers: bool) -> None:
        was_open, self._receiver = self._receiver is not None, None
        if self.released.is_set():
            return
        if lingers and was_open and self._may_send:
            self._linger = self.loop.call_later(LINGER_SECONDS, self.close, False)
            self._activate()
            return
        if self._linger is not None:
            self._linger.cancel()
        self.released.set()
        self._poller.remove(self)
        self.loop.remove_reader(self._fd)
        # It fails only where there is nothing to disconnect.
        with suppress(OSError):
            _native.disconnect(self._queues.cm_id.handle)
        self._queues.cm_id.close()
        self._queues.close()
        self.memory.close(self._lost("it is closed"))

    def poll(self) -> bool:
        try:
            completions = _native.poll(self._queues.completions)
            for operation, request_id, length, failure in completions:
                if self.released.is_set():
                    return True
                if failure is not None:
                    raise self._lost(self._explain(operation, failure))
                if operation == RECEIVE:
                    self._on_receive(request_id, length)
                elif operation == SEND:
                    self._completed_sends = request_id
                else:
                    self.memory.on_completion(request_id)
        except OSError as error:
            self._lose(error)
        except RpcError as error:
            self._fail(error)
        else:
            return self._send_what_is_due() or bool(completions)
        return True

    def arm(self) -> None:
        try:
            _native.arm(self._queues.completions)
        except OSError as error:
            self._lose(error)

    def _activate(self) -> None:
        self._poller.activate(self)

    def _lose(self, why: object) -> None:
        self._fail(self._lost(why))

    def _explain(self, operation: int, failure: str) -> str:
        if operation != BIND or "Flushed" in failure:
            return failure
        # Some firmware allocates windows that it cannot bind.
        self._queues.device.can_bind = False
        return f'a memory window could not be bound ({failure}). Set rdma={{"windows": False}}'

    def _on_receive(self, slot: int, length: int) -> None:
        queues = self._queues
        start = slot * queues.slot_bytes
        kind, flags, credits = HEADER.unpack_from(queues.buffers, start)
        self._credits += credits
        is_known = _DATA <= kind <= _GOODBYE and flags <= _STARVED | _RECALL
        if length < HEADER.size or not is_known or self._credits > self._peer_depth:
            raise protocol_error("a batch has a malformed header")
        self._may_send = True
        if flags & _RECALL:
            self._empty_batches_due = self._credits
        if kind == _DATA:
            if self._peer_credits == 0:
                raise protocol_error("it sent a batch without credit")
            self._peer_credits -= 1
            self._until_credit_batch_seen -= 1
        if kind != _CREDIT and length > HEADER.size and self._receiver is not None:
            self._receiver.on_batch(queues.buffers[start + HEADER.size : start + length])
        if kind == _GOODBYE:
            raise self._lost("the peer closed it")
        if not self.released.is_set():
            # A credit stands for a posted receive, so it is owed only now.
            queues.post_receive(slot)
            self._owed += kind == _DATA

    def _send_what_is_due(self) -> bool:
        """Returns whether the receiver was told of room."""
        if self.released.is_set():
            return False
        if self._waiting:
            self._send_waiting()
        if self._linger is not None:
            self._say_goodbye()
            return False
        is_writable = self._is_blocked and not self._waiting
        if is_writable and self._receiver is not None:
            self._is_blocked = False
            self._receiver.on_writable()
        while self._empty_batches_due > 0 and self._credits > 0 and self._has_free_buffer():
            self._post(_DATA)
        if 2 * self._owed >= self._queues.depth and self._until_credit_batch_seen <= 0 and self._has_free_buffer():
            self._until_credit_batch_seen = self._peer_credits + 1
            self._post(_CREDIT)
        return is_writable

    def _has_free_buffer(self) -> bool:
        return self._may_send and self._posted_sends - self._completed_sends < self._queues.depth

    def _send_waiting(self) -> None:
        if self._credits == 0:
            self._flags = _STARVED
        elif self._has_free_buffer():
            body, self._waiting = self._waiting, b""
            self._post(_DATA, body)

    def _say_goodbye(self) -> None:
        if not self._has_said_goodbye and self._has_free_buffer():
            self._has_said_goodbye = True
            body, self._waiting = self._waiting, b""
            self._post(_GOODBYE, body)
        # On iWARP a completion does not show that the peer has the data, so the peer disconnects.
        elif self._posted_sends == self._completed_sends and not self._queues.device.attributes.is_iwarp:
            self.close(lingers=False)

    def _post(self, kind: int, body: bytes = b"") -> None:
        """A buffer is reused only after its completion, even if its batch was sent inline."""
        queues = self._queues
        start = queues.sends_offset + self._posted_sends % queues.depth * queues.slot_bytes
        length = HEADER.size + len(body)
        HEADER.pack_into(queues.buffers, start, kind, self._flags, self._owed)
        queues.buffers[start + HEADER.size : start + length] = body
        self._peer_credits += self._owed
        self._owed = self._flags = 0
        if kind == _DATA:
            self._credits -= 1
            self._empty_batches_due -= self._empty_batches_due > 0
        self._posted_sends += 1
        # One SEND in each half of the ring is signalled, so a full ring always has a completion on its way.
        is_signalled = kind == _GOODBYE or self._posted_sends % (queues.depth // 2 or 1) == 0
        try:
            _native.post_send(queues.pair, self._posted_sends, queues.region, start, length, is_signalled)
        except OSError as error:
            # Not from within `send`, whose caller expects to be left as it was.
            self.loop.call_soon(self._lose, error)

    def _on_readable(self) -> None:
        _native.acknowledge(self._queues.completions)
        self._activate()

    def _on_event(self, event: Event) -> None:
        if event.type in _HARMLESS_EVENTS:
            return
        # DISCONNECTED can overtake the last batches.
        for _ in range(self._queues.depth):
            if self.released.is_set() or not self.poll():
                break
        self._lose(event.type)
