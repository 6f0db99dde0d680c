from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator
from math import inf
from time import monotonic
from typing import TYPE_CHECKING

from ..encoding.binary import Body, WithSpans, size_of
from ..errors import Data, RpcError, exhausted, is_cancellation, log, protocol_error
from ..load.dispatcher import Cancellable
from ..options import MAX_WINDOW_BYTES
from ..wire import frames
from ..wire.fields import Fields, copy_metadata, encode_fields, error_fields, prefixed, within_metadata_limit
from .call import Call
from .captured import Captured
from .failures import encode_error, public_error, timed_out
from .host import Host
from .invocation import CAPTURED, check_no_stream, invoke
from .registry import Served
from .windows import ItemQueue, SendWindow, cost_of

if TYPE_CHECKING:
    from .callee import Callee

# Roughly the heap that a call takes beside its input.
_CALL_OVERHEAD_BYTES = 2048
# The budget learns of a shorter reply or item with the next batch that arrives.
_COUNTED_AT_ONCE_BYTES = 1024
# The last open call flushes its reply at once. So do some before it, so that the caller works while we do.
_REPLIES_IN_A_FLUSH = 32
_BYTES_IN_A_FLUSH = 10_000
_NO_INPUT = object()


class IncomingCall(Call):
    """A call of any kind on its handler's side, from its frame to its reply. A one-way message has id 0."""

    # Python reads an attribute far faster if its class has no default for it.
    def __init__(self, callee: Callee, served: Served, flags: int, call_id: int, body: Body, size: int) -> None:
        """Raises a protocol error, having started nothing, if the options are malformed."""
        self._callee, host = callee, callee.host
        self.host: Host = host
        self.served: Served = served
        self.method = served.name
        self.cost = served.cost
        self.peer = host.peer
        self.metadata = {}
        self.reply_metadata = {}
        self.cancelled = self._is_over = False
        self.arrived_at = monotonic()
        self.deadline = inf
        self.started_at: float = 0
        self.ended_by: RpcError | None = None
        self.work: Cancellable | None = None
        """The handler's task, or what the call has been deferred to."""
        self.window: SendWindow | None = None
        self.output = b""
        self.captured: Captured | None = None
        """The result, if middleware may read it."""
        self._id = call_id
        self._body = body
        self._input: Data = _NO_INPUT
        self._items: ItemQueue | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._held_until: asyncio.Future[None] | None = None
        self._sent_metadata: object = None
        window_bytes = self._read_options() if flags & frames.HAS_OPTIONS else None
        if call_id == 0:
            self._credit = cost_of(body)
            callee.oneways.add(self)
            host.endpoint.unattended.add(self)
        else:
            callee.calls[call_id] = self
        self._held_bytes = size = size + _CALL_OVERHEAD_BYTES
        host.account.add(size)
        if served.streams_output:
            self.window = SendWindow(host, call_id, window_bytes or host.terms.peer_window_bytes)
        if served.streams_input:
            try:
                self._items = ItemQueue(host, call_id)
            except RpcError as error:
                self.abort(error)

    @property
    def remaining(self) -> float:
        return max(0.0, self.deadline - monotonic())

    @property
    def has_item(self) -> bool:
        """Whether reading the streamed input would not have to wait."""
        return self._items is None or self._items.is_ready

    def on_frame(self, kind: int, flags: int, body: Body) -> None:
        if kind == frames.ITEM and self._items is not None:
            if error := self._items.push(body):
                self.abort(error)
        elif kind == frames.CREDIT and self.window is not None:
            self.window.on_credit(body)
        elif kind == frames.END and self._items is not None:
            self._items.end()
        elif kind == frames.CANCEL:
            self.host.outbox.withdraw(self._id)
            cancelled = RpcError("CANCELLED", f"The caller cancelled {self.method}.")
            self.cancel(timed_out(self.method) if flags & frames.DEADLINE_PASSED else cancelled)
        else:
            raise protocol_error(f"a frame of type {kind} does not fit a call of {self.method}")

    async def run(self) -> None:
        try:
            result = await self.host.endpoint.serve(self)
            if result is not CAPTURED:
                self.capture(result)
            elif not isinstance(self.work, asyncio.Task):
                return
        except BaseException as error:
            if self.host.loop.is_closed():
                raise
            self._finish(error)
        else:
            del result
            if type(self.output) is WithSpans:
                await self._finish_with_spans(self.output)
            else:
                self._finish(None)

    def defer(self, work: Cancellable) -> None:
        """Lets the handler return without ending the call. `work` must call `complete`, even after its `cancel`."""
        self.work = work

    def complete(self, error: BaseException | None) -> None:
        """Ends a deferred call with the error, or with the output that has been captured."""
        if error is None and type(self.output) is WithSpans:
            self.host.loop.create_task(self._finish_with_spans(self.output))
        else:
            self._finish(error)

    def input(self) -> Data:
        """Decodes the input once. That of a stream is an async generator."""
        if self._input is _NO_INPUT:
            if self._items is None:
                self._input = self.host.decode(self.served.input, self._body, "INVALID_ARGUMENT", "input", self.method)
            else:
                self._input = self._read_items(self._items)
            self._body = b""
        return self._input

    def capture(self, result: object) -> None:
        """Encodes the handler's result. It may run in the handler's thread."""
        host, served = self.host, self.served
        if self._id == 0:
            check_no_stream(self, result)
        elif not self._is_over:
            try:
                if host.endpoint.serve is invoke:
                    self.output = host.encode(served.output, result, "INTERNAL", "output", self.method)
                else:
                    payload = served.contract.output or served.output
                    self.captured = captured = Captured(host, payload, result, "INTERNAL", "output", self.method)
                    self.output = captured.body_for(host, payload)
            except RpcError as error:
                check_no_stream(self, result)
                log.error("%s", error.message)
                raise

    def hold_until(self, finished: asyncio.Future[None] | None) -> None:
        """Work outside the call's task still uses its input, which therefore stays in the memory budget."""
        if finished is not None:
            self._held_until = finished

    def encode_item(self, item: object) -> bytes:
        try:
            return self.host.encode(self.served.output, item, "INTERNAL", "output", self.method)
        except RpcError as error:
            log.error("%s", error.message)
            raise

    async def offer_item(self, body: WithSpans) -> None:
        await self.host.offer(self._id, body, "output", self.method)

    def send_item(self, body: bytes) -> None:
        if self._is_over or self.window is None:
            return
        try:
            is_large = self._check_message(body)
        except RpcError as error:
            self.abort(error)
        else:
            self.window.send(frames.ITEM, body)
            if is_large:
                self.host.count_transit()

    def watch_deadline(self) -> None:
        """Only a call that awaits something needs a timer."""
        if self.deadline != inf and not self._is_over:
            self._timer = self.host.loop.call_later(self.remaining, self.expire)

    def expire(self) -> None:
        self.abort(timed_out(self.method))

    def shed(self) -> None:
        self.host.endpoint.counts.shed_calls += 1
        problem = f"The server is overloaded, and could not finish {self.method} within its deadline"
        self.abort(exhausted(f"{problem}. Try again later, or add servers."))

    def abort(self, error: RpcError) -> None:
        """Cancels the call, and tells the caller."""
        if not self._is_over:
            self._send_error(error)
            self.cancel(error)

    def cancel(self, error: RpcError) -> None:
        """Ends the call while its handler may still run."""
        if self._is_over:
            return
        self.cancelled = True
        self._end(error)
        if (work := self.work) is None:
            self._release()
        else:
            self._outlive()
            work.cancel()

    def _read_options(self) -> int | None:
        """Returns the window that the caller has chosen for the output, if any."""
        fields, self._body = Fields.before(self._body, self.host.terms.max_metadata_bytes)
        if "metadata" in fields:
            self.metadata = fields.metadata("metadata")
        if "timeoutMs" in fields and self._id != 0:
            self.deadline = self.arrived_at + fields.integer("timeoutMs") / 1000
        return fields.integer("streamWindowBytes", 1, MAX_WINDOW_BYTES) if "streamWindowBytes" in fields else None

    async def _read_items(self, items: ItemQueue) -> AsyncGenerator[Data, None]:
        try:
            while (body := await items.next()) is not None:
                try:
                    yield self.host.decode(self.served.input, body, "INVALID_ARGUMENT", "input", self.method)
                except RpcError as error:
                    self.abort(error)
                    raise
        finally:
            if not items.has_ended:
                self.host.outbox.post(frames.STOP, self._id)
            items.discard()

    def _send_metadata(self) -> None:
        if self.reply_metadata == (self._sent_metadata or {}):
            return
        what = f"The reply metadata of {self.method}"
        given = self.reply_metadata
        # If this metadata cannot be sent, the error that says so must not fail on it again.
        self.reply_metadata, self._sent_metadata = {}, None
        try:
            metadata = copy_metadata(given, what)
        except RpcError as error:
            raise RpcError("INTERNAL", error.message) from None
        body = within_metadata_limit(encode_fields({"metadata": metadata}), self.host.terms.max_metadata_bytes, what)
        self.reply_metadata, self._sent_metadata = given, metadata
        self.host.outbox.post(frames.METADATA, self._id, body)

    def _check_message(self, body: bytes) -> bool:
        """Precedes a reply or an item. Returns whether that is large enough for the budget to count it at once."""
        if self.reply_metadata or self._sent_metadata:
            self._send_metadata()
        if type(body) is bytes and len(body) <= _COUNTED_AT_ONCE_BYTES:
            return False
        if not self.host.account.accepts(size_of(body)):
            raise self.host.account.budget.exhausted()
        return True

    async def _finish_with_spans(self, body: WithSpans) -> None:
        # A deferred call takes its task only now: a task that is cancelled before it starts would never finish it.
        self.work = asyncio.current_task()
        # A block that goes back to its giver must be let go of before the reply arrives.
        self._input = self.captured = None
        try:
            if not self._is_over:
                self._check_message(body)
                await self.offer_item(body)
        except (Exception, asyncio.CancelledError) as error:
            self._finish(error)
        else:
            self._finish(None)

    def _finish(self, thrown: BaseException | None) -> None:
        """The handler has ended."""
        try:
            if thrown is not None:
                self._fail(thrown)
            elif self._id != 0 and not self._is_over:
                outbox, body, self._input = self.host.outbox, self.output, None
                # After its spans have been taken, a reply must follow.
                if outbox.queued_bytes > outbox.max_queued_bytes and type(body) is not WithSpans:
                    raise outbox.over_limit()
                is_large = type(body) is WithSpans or self._check_message(body)
                outbox.add(frames.REPLY, self._id, body)
                if len(self._callee.calls) % _REPLIES_IN_A_FLUSH == 1 or outbox.queued_bytes > _BYTES_IN_A_FLUSH:
                    outbox.flush()
                else:
                    outbox.flush_soon()
                if is_large:
                    self.host.count_transit()
        except Exception as error:
            self._fail(error)
        if not self._is_over:
            self._end(None)
        self.work = None
        if self._held_until is None:
            self._release()
        else:
            self._outlive()
            self._held_until.add_done_callback(self._release)

    def _fail(self, thrown: BaseException) -> None:
        if is_cancellation(thrown):
            self.cancelled = True
            error = RpcError("CANCELLED", f"The handler of {self.method} was cancelled.")
        else:
            error = public_error(thrown, self.method)
            if error is thrown and self._id == 0:
                log.warning("A one-way message of %s failed: %s", self.method, error)
        if not self._is_over:
            self._send_error(error)
            self._end(error)

    def _send_error(self, error: RpcError) -> None:
        if self._id == 0:
            return
        try:
            self._send_metadata()
            body = encode_error(error, self.host, self.served)
        except BaseException as thrown:
            unsendable = public_error(thrown, self.method)
            log.error("The error of %s cannot be sent. %s", self.method, unsendable.message)
            body = prefixed(encode_fields(error_fields(unsendable)))
        never_ran = not self.started_at and error.code == "RESOURCE_EXHAUSTED"
        self.host.outbox.post(frames.ERROR, self._id, body, frames.NEVER_RAN * never_ran)

    def _end(self, error: RpcError | None) -> None:
        self._is_over = True
        host = self.host
        endpoint = host.endpoint
        if self._id == 0:
            self._callee.oneways.remove(self)
        else:
            del self._callee.calls[self._id]
        if error is not None:
            # A copy has no traceback, which would keep the call's payloads alive in a cycle.
            self.ended_by = error = RpcError(error.code, error.message)
            endpoint.counts.failed_calls += 1
        if self._timer is not None:
            self._timer.cancel()
        if self.window is not None:
            self.window.close()
        if self._items is not None:
            self._items.discard(error or RpcError("FAILED_PRECONDITION", f"The call {self.method} has ended."))
        if self.deadline != inf and self.started_at and not self.served.streams:
            self.cost.durations.append(monotonic() - self.started_at)
        if endpoint.observer is not None:
            endpoint.observer(self.method, None if error is None else error.code, monotonic() - self.arrived_at)
        if host.is_winding_down:
            host.note_progress()

    def _outlive(self) -> None:
        self._callee.abandoned.add(self)
        self.host.endpoint.unattended.add(self)

    def _release(self, _: object = None) -> None:
        """Runs once, when the call is over and its handler has finished."""
        host = self.host
        host.account.add(-self._held_bytes)
        self._body = self.output = b""
        self._input = self.captured = None
        if host.endpoint.unattended:
            host.endpoint.unattended.discard(self)
            self._callee.abandoned.discard(self)
        if self._id == 0:
            self._callee.oneway_window.consume(self._credit)
