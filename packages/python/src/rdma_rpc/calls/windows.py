"""Flow control: each direction of each stream has a window of credit, and all one-way messages share one."""

from __future__ import annotations

import asyncio
from collections import deque

from ..encoding.binary import Body, WithSpans, size_of
from ..encoding.snapshot import copy_error
from ..errors import RpcError, exhausted, protocol_error
from ..wire.frames import CREDIT, U32
from .host import Host

_ITEM_OVERHEAD_BYTES = 32
_MAX_SPAN_COST = 2**26


def cost_of(body: Body) -> int:
    if type(body) is bytes:
        return len(body) + _ITEM_OVERHEAD_BYTES
    spans: int = min(sum(span.nbytes for span in body.spans), _MAX_SPAN_COST) if type(body) is WithSpans else 0
    return size_of(body) + _ITEM_OVERHEAD_BYTES + spans


class SendWindow:
    def __init__(self, host: Host, call_id: int, credit: int) -> None:
        self._outbox = host.outbox
        self._counts = host.endpoint.counts
        self._call_id = call_id
        self.credit = credit
        self.is_closed = False
        self._changed = asyncio.Event()

    @property
    def has_room(self) -> bool:
        return self.credit > 0 and not self._outbox.is_behind(self._call_id)

    async def room(self) -> None:
        """Waits until the next item may be sent, or the window is closed."""
        while not self.is_closed and not self.has_room:
            if self.credit > 0:
                await self._outbox.progress()
            else:
                self._counts.credit_stalls += 1
                self._changed.clear()
                await self._changed.wait()

    def send(self, kind: int, body: bytes, flags: int = 0, method_id: int = 0) -> None:
        self.credit -= cost_of(body)
        self._outbox.add(kind, self._call_id, body, flags, method_id)
        self._outbox.flush_soon()

    def on_credit(self, body: Body) -> None:
        if len(body) < U32.size:
            raise protocol_error("a credit is too short")
        self.credit += U32.unpack_from(body)[0]
        self._changed.set()

    def close(self) -> None:
        self.is_closed = True
        self._changed.set()


class ReceiveWindow:
    def __init__(self, host: Host, call_id: int) -> None:
        self._outbox = host.outbox
        self._call_id = call_id
        self.size = self._credit = host.limits.stream_window_bytes
        self._consumed = 0
        self.is_open = True

    def arrive(self, body: Body) -> int:
        """Returns the item's cost."""
        if self._credit <= 0:
            raise protocol_error("it sent more than the window of a stream allows")
        cost = cost_of(body)
        self._credit -= cost
        return cost

    def consume(self, cost: int) -> None:
        """Credit returns by halves: a sender that has none left is owed more than half, so it never waits for good."""
        self._consumed += cost
        if self._consumed * 2 >= self.size and self.is_open:
            self._outbox.add(CREDIT, self._call_id, U32.pack(self._consumed))
            self._outbox.flush()
            self._credit += self._consumed
            self._consumed = 0


class OnewayWindow(ReceiveWindow):
    """A one-way message is never refused. While memory is short, its sender is held back."""

    def __init__(self, host: Host) -> None:
        super().__init__(host, 0)
        self._account = host.account
        self._withheld = 0
        self.was_used = False

    def arrive(self, body: Body) -> int:
        self.was_used = True
        return super().arrive(body)

    def consume(self, cost: int) -> None:
        self._withheld += cost
        if self._account.admits(0):
            cost, self._withheld = self._withheld, 0
            super().consume(cost)


class ItemQueue:
    """The items of one stream that have arrived. They stay encoded, so that the window bounds their memory."""

    def __init__(self, host: Host, call_id: int) -> None:
        self._host = host
        self._window = ReceiveWindow(host, call_id)
        self._items: deque[Body] = deque()
        self._queued_bytes = 0
        self._reserved_bytes = 0
        self._changed = asyncio.Event()
        self._error: RpcError | None = None
        if error := self._reserve():
            raise error

    @property
    def has_ended(self) -> bool:
        return not self._window.is_open

    @property
    def is_ready(self) -> bool:
        """Whether `next` would not have to wait."""
        return bool(self._items) or self.has_ended

    def push(self, body: Body) -> RpcError | None:
        """Returns the error that ends the call, if the item is more than the connection may hold."""
        if self.has_ended:
            return None
        cost, account = self._window.arrive(body), self._host.account
        if not account.accepts(cost):
            return account.budget.exhausted()
        account.add(cost)
        self._queued_bytes += cost
        if self._queued_bytes > self._reserved_bytes and (error := self._reserve()):
            return error
        self._items.append(body)
        self._changed.set()
        return None

    def end(self, error: RpcError | None = None) -> None:
        """The reader still gets the items that have arrived."""
        if not self.has_ended:
            self._window.is_open = False
            self._error = error
            self._changed.set()

    def discard(self, error: RpcError | None = None) -> None:
        """A reader must not take a stream that has lost items for a whole one, so it gets the error."""
        if self._items:
            self._error = error
        self.end(error)
        self._items.clear()
        self._host.account.add(-self._queued_bytes)
        self._queued_bytes = 0
        self._host.buffered_bytes -= self._reserved_bytes
        self._reserved_bytes = 0

    async def next(self) -> Body | None:
        while not self._items:
            if self._error is not None:
                # A copy, because a stored error would keep its reader's frames, and their blocks, in a cycle.
                raise copy_error(self._error)
            if self.has_ended:
                return None
            self._changed.clear()
            await self._changed.wait()
        body = self._items.popleft()
        cost = cost_of(body)
        self._queued_bytes -= cost
        self._host.account.add(-cost)
        if self._reserved_bytes > self._window.size:
            self._reserve()
        self._window.consume(cost)
        return body

    def _reserve(self) -> RpcError | None:
        """The window, or what is queued where the last item has passed it."""
        host = self._host
        more = max(self._window.size, self._queued_bytes) - self._reserved_bytes
        if more > 0 and host.buffered_bytes + more > host.limits.max_buffered_bytes:
            limit = f"{host.limits.max_buffered_bytes:,} bytes (max_buffered_bytes)"
            return exhausted(f"The streams of this connection would hold over {limit}. Open fewer at once.")
        host.buffered_bytes += more
        self._reserved_bytes += more
        return None
