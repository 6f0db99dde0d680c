from __future__ import annotations

import asyncio
from collections.abc import Callable

from .calls.callee import Callee
from .calls.caller import Caller
from .calls.endpoint import Endpoint, LoadOptions
from .calls.host import Host, Peer, Terms
from .calls.invocation import invoke
from .calls.registry import Registry
from .drain import Drain
from .encoding.binary import Body
from .errors import Data, RpcError, exhausted, invalid, log, protocol_error, unavailable
from .links.link import Link
from .load.budget import Account
from .memory.connection_memory import ConnectionMemory
from .memory.expose import Expose, check_exposed
from .memory.intake import Intake
from .memory.spans import IncomingSpans, OutgoingSpans
from .options import Keepalive, Limits, RdmaOptions, RdmaSettings, check_seconds
from .wire import frames
from .wire.fields import MAX_FIELDS_BYTES, Fields, encode_fields, error_fields
from .wire.inbox import Inbox, message_over_limit
from .wire.outbox import Outbox

# Short enough for the smallest buffer of any link.
_MAX_FAREWELL_LENGTH = 240
# Past max_queued_bytes only errors and control frames are added, and one message that came last.
_MAX_EXCESS_BYTES = 64 * 2**20
# A peer has stalled if in a second it moves less than one part in this many of what waits for it.
_STALLED_SHARE = 32
_CARRY_SPANS = (frames.CALL, frames.ONEWAY, frames.REPLY, frames.ITEM)


class Settings:
    """What the connections of an endpoint share."""

    def __init__(
        self,
        limits: Limits,
        keepalive: Keepalive | None,
        load: LoadOptions,
        rdma: RdmaOptions | None,
        expose: Expose | None,
        revoke_timeout: float,
    ) -> None:
        if not isinstance(limits, Limits) or not isinstance(keepalive, Keepalive | None):
            raise invalid("limits must be a Limits(), and keepalive a Keepalive() or None.")
        self.limits = limits
        self.keepalive = keepalive
        self.registry = Registry()
        self.health: dict[str, Data] = {"serving": True, "notServing": []}
        """The fields of a `health` frame. They are replaced, and never changed."""
        self.endpoint = Endpoint(load, limits.max_message_bytes, invoke)
        self.intake = Intake(limits.max_block_bytes)
        self.rdma = RdmaSettings(rdma)
        self.expose: Expose = expose if callable(expose) else check_exposed({} if expose is None else expose)
        self.revoke_timeout = check_seconds("revoke_timeout", revoke_timeout)


class Session(Host):
    """One connection, alike on both ends once it is open. It hands each frame to the part that owns its type."""

    caller: Caller
    callee: Callee

    def __init__(self, link: Link, settings: Settings, has_dialled: bool, on_handshake: frames.OnFrame) -> None:
        self.link = link
        self.loop = link.loop
        self.limits = settings.limits
        self.endpoint = settings.endpoint
        self.account = Account(settings.endpoint.budget)
        self.terms = Terms()
        self.peer = Peer(str(link.address), link.address.scheme, None)
        self.outbox = Outbox(link, self.limits.max_queued_bytes, self._on_all_sent)
        self.inbox = Inbox(self._on_early_frame)
        self.memory = ConnectionMemory(link, self.outbox, self.peer, settings.revoke_timeout, self.note_progress)
        self.peer._memory = self.memory
        self.outgoing_spans = OutgoingSpans(link, self.outbox, self.memory.ours)
        self._incoming_spans = IncomingSpans(link, self.outbox, settings.intake, self.memory)
        self._is_trusted = False
        self.buffered_bytes = 0
        self.peer_has_drained = False
        self.closed_by = None
        self.has_opened = False
        self.stops_taking_calls = asyncio.Event()
        """Set once either end has begun to close."""
        self.on_end: Callable[[], None] = lambda: None
        self._settings = settings
        self._own_parity = 0 if has_dialled else 1
        self._on_handshake = on_handshake
        self._drain = Drain(self)
        self.is_winding_down = False
        self._keepalive: asyncio.TimerHandle | None = None
        self.health = settings.health
        """As the peer has been told it."""
        self.received_bytes = 0
        self._moved_before = 0, 0
        link.start(self)
        self.peer.certificate = link.certificate

    def trust(self) -> None:
        """The peer may send messages of any size, and grant memory."""
        self._is_trusted = True
        self.inbox.max_bytes = self.limits.max_message_bytes + MAX_FIELDS_BYTES
        self.inbox.over_limit = message_over_limit

    def open(self) -> None:
        self.has_opened = True
        self.caller = Caller(self)
        self.callee = Callee(self, self._settings.registry)
        self.inbox.on_frame = self._on_frame
        self.account.budget.holders.add(self)
        if keepalive := self._settings.keepalive:
            self._tick(keepalive, 0, -1)

    def on_batch(self, batch: memoryview, slot: int = -1) -> None:
        self.received_bytes += len(batch)
        try:
            self.inbox.read(batch) if slot < 0 else self.inbox.fill(slot, batch)
            if (
                self.outbox.queued_bytes
                > self.limits.max_queued_bytes + _MAX_EXCESS_BYTES + self.limits.max_message_bytes
            ):
                raise exhausted("The peer goes on sending, but reads none of the answers.")
            self.count_transit()
        except Exception as cause:
            is_ours = not isinstance(cause, RpcError)
            error = cause if isinstance(cause, RpcError) else RpcError("INTERNAL", f"A frame caused {cause!r}.")
            # Strangers must not be able to fill the log.
            write = log.warning if self.has_opened else log.debug
            write("Dropping the connection to %s: %s", self.peer.address, error, exc_info=is_ours)
            self.abort(error)

    def on_writable(self) -> None:
        self.outbox.on_writable()
        self.count_transit()

    def on_close(self, error: RpcError) -> None:
        self._end(error, is_our_choice=False)

    def note_progress(self) -> None:
        # Not at once: the end of one call often leads to the next frame within the same turn.
        if self.is_winding_down:
            self.loop.call_soon(self._drain.check)

    def send_health(self) -> None:
        if self.health != self._settings.health:
            self.health = self._settings.health
            self.outbox.post(frames.HEALTH, 0, encode_fields(self.health))

    def count_transit(self) -> None:
        size = self.outbox.queued_bytes + self.inbox.held_bytes
        if size != self.account.transit_bytes:
            self.account.set_transit_bytes(size)
        if (budget := self.account.budget).used_bytes > budget.max_bytes:
            budget.watch()

    def has_stalled(self) -> bool:
        (sent, received), self._moved_before = self._moved_before, (self.outbox.sent_bytes, self.received_bytes)
        reads_slowly = self.outbox.sent_bytes - sent < self.outbox.queued_bytes // _STALLED_SHARE
        return reads_slowly or self.received_bytes - received < self.inbox.held_bytes // _STALLED_SHARE

    def drop(self, error: RpcError) -> None:
        """Frees all that the connection holds."""
        oneways = list(self.callee.oneways)
        held = f"{self.account.held_bytes:,} bytes and {len(oneways):,} one-way messages"
        log.warning("Dropping the connection to %s with its %s: %s", self.peer.address, held, error)
        self.abort(error)
        for call in oneways:
            call.cancel(error)

    def on_memory_freed(self) -> None:
        self.callee.oneway_window.consume(0)

    def close(self, grace: float) -> None:
        """Lets running calls finish for up to `grace` seconds."""
        if self.closed_by is not None:
            return
        if grace > 0 and self.has_opened:
            self._drain.begin(grace)
        else:
            error = RpcError("CANCELLED", f"The connection to {self.peer.address} was closed by this end.")
            self.abort(error, unavailable("It is shutting down."))

    def abort(self, error: RpcError, farewell: RpcError | None = None) -> None:
        """Ends the connection now, and tells the peer why."""
        self.outbox.add(frames.GOODBYE, 0, encode_fields(error_fields(farewell or error, _MAX_FAREWELL_LENGTH)))
        self._end(error, is_our_choice=True)

    def leave(self) -> None:
        """Ends the connection after what has been posted."""
        self._end(RpcError("CANCELLED", "The connection has served its purpose."), is_our_choice=True)

    def _on_early_frame(self, kind: int, flags: int, method_id: int, call_id: int, body: Body) -> None:
        needs_no_order = self._is_trusted and kind in (frames.GRANT, frames.REVOKE, frames.PING)
        if needs_no_order or kind == frames.GOODBYE or kind >= frames.FIRST_OPTIONAL:
            self._on_control_frame(kind, call_id, body)
        else:
            self._on_handshake(kind, flags, method_id, call_id, body)

    def _on_frame(self, kind: int, flags: int, method_id: int, call_id: int, body: Body) -> None:
        if type(body) is not bytes:
            # The budget has counted this message's segments, and must not count them twice.
            self.count_transit()
        if flags & frames.HAS_SPANS and kind in _CARRY_SPANS:
            body = self._incoming_spans.attach(call_id, body)
        is_ours = call_id & 1 == self._own_parity
        if kind == frames.CALL:
            if is_ours or call_id < 2:
                raise protocol_error(f"it may not open a call with the id {call_id}")
            self.callee.on_call(flags, method_id, call_id, body)
        elif frames.REPLY <= kind <= frames.STOP or kind == frames.CREDIT:
            if is_ours or call_id == 0:
                self.caller.on_frame(kind, call_id, body)
            else:
                self.callee.on_frame(kind, flags, call_id, body)
        elif kind == frames.ONEWAY:
            if call_id != 0:
                raise protocol_error("a one-way message has a call id")
            self.callee.on_call(flags, method_id, 0, body)
        elif kind == frames.BIND:
            self.callee.on_bind(method_id, body)
        elif kind == frames.DESCRIBED:
            self.caller.on_described(method_id, body)
        elif kind == frames.SPANS:
            self._incoming_spans.on_offer(method_id, call_id, body)
        elif kind in (frames.TAKEN, frames.DECLINED):
            self.outgoing_spans.on_answer(kind, method_id, call_id, body)
        elif kind == frames.WITHDRAW:
            self._incoming_spans.on_withdraw(call_id)
        else:
            self._on_control_frame(kind, call_id, body)

    def _on_control_frame(self, kind: int, call_id: int, body: Body) -> None:
        if kind == frames.PING:
            self.outbox.add(frames.PONG, call_id, b"")
            self.outbox.flush()
        elif kind == frames.PONG:
            self._drain.on_pong(call_id)
        elif kind == frames.REVOKE:
            self.memory.theirs.on_revoke(call_id)
        elif kind == frames.GRANT:
            self.memory.theirs.on_grant(call_id, body)
        elif kind == frames.REVOKED:
            self.memory.ours.on_revoked(call_id)
        elif kind == frames.DRAIN:
            self._drain.on_drain()
        elif kind == frames.DRAINED and self._drain.stage != "open":
            self.peer_has_drained = True
            self.note_progress()
        elif kind == frames.GOODBYE:
            error = Fields(body).error()
            if self.has_opened:
                error = unavailable(f"The peer at {self.peer.address} closed the connection: {error.message}")
            else:
                error = RpcError(error.code, f"{self.peer.address} refused the connection: {error.message}")
            self._end(error, is_our_choice=False)
        elif kind < frames.FIRST_OPTIONAL and kind != frames.HEALTH:
            raise protocol_error(f"a frame of type {kind} is not expected here")

    def _tick(self, keepalive: Keepalive, quiet_ticks: int, received_before: int) -> None:
        """Counts ticks, not time: however long our own loop stalls, the peer's answer is read before the next."""
        tick = min(keepalive.interval, keepalive.timeout) / 4
        ping_at = int(keepalive.interval / tick)
        quiet_ticks = 0 if self.received_bytes != received_before else quiet_ticks + 1
        self._keepalive = self.loop.call_later(tick, self._tick, keepalive, quiet_ticks, self.received_bytes)
        if quiet_ticks == ping_at:
            self.outbox.post(frames.PING)
        elif quiet_ticks == ping_at + int(keepalive.timeout / tick):
            silence = f"did not answer a keepalive ping within {keepalive.timeout} s"
            causes = "its host is down, its process stopped or the network cut"
            error = unavailable(f"The peer at {self.peer.address} {silence}: {causes}.")
            log.warning("Dropping a connection: %s", error)
            self._end(error, is_our_choice=False)

    def _on_all_sent(self) -> None:
        if self.account.transit_bytes:
            self.count_transit()
        if self.is_winding_down:
            self.note_progress()

    def _end(self, error: RpcError, is_our_choice: bool) -> None:
        if self.closed_by is not None:
            return
        self.closed_by = error
        self.is_winding_down = False
        self._drain.stop()
        if self._keepalive is not None:
            self._keepalive.cancel()
        self.inbox.close()
        self.outbox.close(flushes=is_our_choice)
        self.link.close(lingers=is_our_choice)
        self.stops_taking_calls.set()
        self.memory.close(error)
        self._incoming_spans.close()
        self.outgoing_spans.close(error)
        if self.has_opened:
            self.caller.close(error)
            self.callee.close(error)
        self.account.budget.holders.discard(self)
        self.count_transit()
        counts = self.endpoint.counts
        counts.bytes_sent += self.outbox.sent_bytes
        counts.bytes_received += self.received_bytes
        counts.sends += self.outbox.sends
        counts.credit_stalls += self.outbox.stalls
        self.on_end()
