from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator
from contextlib import aclosing
from math import inf

from ..encoding.binary import Body, WithSpans, size_of
from ..encoding.payloads import VALUE
from ..errors import Data, FailedCallError, RpcError, log, protocol_error
from ..options import MAX_WINDOW_BYTES
from ..wire import frames
from ..wire.fields import Fields, as_prefix, copy_metadata, encode_fields, error_fields, within_metadata_limit
from .call import Call
from .failures import timed_out
from .host import Host
from .registry import Served
from .windows import ItemQueue, ReceiveWindow, SendWindow


class RunningCalls:
    """The handlers of one connection. The event loop holds their tasks only weakly."""

    def __init__(self, host: Host) -> None:
        self.host = host
        self.calls: dict[int, IncomingCall] = {}
        self.oneways: set[IncomingCall] = set()
        self.abandoned: set[IncomingCall] = set()
        """Their calls are over, but they run on."""
        self.oneway_window = ReceiveWindow(host, 0)


class IncomingCall(Call):
    """A call of any kind on its handler's side, from its frame to its reply. A one-way message has id 0."""

    _deadline = inf
    _timer: asyncio.TimerHandle | None = None
    _items: ItemQueue | None = None
    _window: SendWindow | None = None
    _sent_metadata: object = None
    _has_started = False
    _is_over = False

    def __init__(self, running: RunningCalls, served: Served, flags: int, call_id: int, body: Body, cost: int) -> None:
        """Raises a protocol error, having started nothing, if the options are malformed."""
        self._running = running
        self._host = host = running.host
        self._served = served
        self._id = call_id
        self._cost = cost
        self._body = body
        self.method = served.name
        self.peer = host.peer
        self.metadata = {}
        self.reply_metadata = {}
        window_bytes = self._read_options() if flags & frames.HAS_OPTIONS else None
        if call_id == 0:
            running.oneways.add(self)
        else:
            running.calls[call_id] = self
        self._input_bytes = size_of(body)
        host.budget.used_bytes += self._input_bytes
        self.task = host.loop.create_task(self._run())
        if served.streams_output:
            self._window = SendWindow(host, call_id, window_bytes or host.terms.peer_window_bytes)
        if served.streams_input:
            try:
                self._items = ItemQueue(host, call_id)
            except RpcError as error:
                self._abort(error)

    @property
    def remaining(self) -> float:
        return max(0.0, self._deadline - self._host.loop.time())

    def on_frame(self, kind: int, body: Body) -> None:
        if kind == frames.ITEM and self._items is not None:
            if error := self._items.push(body):
                self._abort(error)
        elif kind == frames.CREDIT and self._window is not None:
            self._window.on_credit(body)
        elif kind == frames.END and self._items is not None:
            self._items.end()
        elif kind == frames.CANCEL:
            self._host.outbox.withdraw(self._id)
            self.cancel(RpcError("CANCELLED", f"The caller cancelled {self.method}."))
        else:
            raise protocol_error(f"a frame of type {kind} does not fit a call of {self.method}")

    def cancel(self, error: RpcError) -> None:
        """Ends the call while its handler may still run."""
        if self._is_over:
            return
        self.cancelled = True
        self._end(error)
        self._running.abandoned.add(self)
        # A task that is cancelled before its first step runs none of its code.
        if self._has_started:
            self.task.cancel()

    def _read_options(self) -> int | None:
        """Returns the window that the caller has chosen for the output, if any."""
        host = self._host
        fields, self._body = Fields.before(self._body, host.terms.max_metadata_bytes)
        window_bytes = (
            fields.integer("streamWindowBytes", 1, MAX_WINDOW_BYTES) if "streamWindowBytes" in fields else None
        )
        if "metadata" in fields:
            self.metadata = fields.metadata("metadata")
        if "timeoutMs" in fields:
            self._deadline = host.loop.time() + fields.integer("timeoutMs") / 1000
            self._timer = host.loop.call_at(self._deadline, self._expire)
        return window_bytes

    async def _run(self) -> None:
        self._has_started = True
        served, host = self._served, self._host
        try:
            if self._is_over:
                return
            if self._items is None:
                input = host.decode(served.input, self._body, "INVALID_ARGUMENT", "input", self.method)
            else:
                input = self._read_items(self._items)
            self._body = b""
            if self._window is None:
                output = await served.handler(input, self)
                body = b"" if self._id == 0 or self._is_over else self._encode(output)
                self._prepare_reply()
                if type(body) is WithSpans:
                    # So that a block which goes back to its giver is let go of before the reply arrives.
                    del input, output
                    await host.offer(self._id, body, "output", self.method)
                self._reply(body)
            else:
                await self._send_items(self._window, served.handler(input, self))
                self._prepare_reply()
                self._reply(b"")
        except asyncio.CancelledError:
            self._fail(RpcError("CANCELLED", f"The handler of {self.method} was cancelled."))
        except Exception as error:
            self._fail(self._public(error))
        finally:
            host.budget.used_bytes -= self._input_bytes
            if self.cancelled:
                self._running.abandoned.discard(self)
            if self._id == 0:
                self._running.oneway_window.consume(self._cost)

    async def _read_items(self, items: ItemQueue) -> AsyncGenerator[Data, None]:
        try:
            while (body := await items.next()) is not None:
                try:
                    yield self._host.decode(self._served.input, body, "INVALID_ARGUMENT", "input", self.method)
                except RpcError as error:
                    self._abort(error)
                    raise
        finally:
            if not items.has_ended:
                self._host.outbox.post(frames.STOP, self._id)
            items.discard()

    async def _send_items(self, window: SendWindow, items: AsyncGenerator[object, None]) -> None:
        async with aclosing(items):
            async for item in items:
                if self._is_over:
                    return
                body = self._encode(item)
                self._send_metadata()
                if type(body) is WithSpans:
                    await self._host.offer(self._id, body, "output", self.method)
                window.send(frames.ITEM, body)
                await window.room()

    def _encode(self, output: object) -> bytes:
        try:
            return self._host.encode(self._served.output, output, "INTERNAL", "output", self.method)
        except RpcError as error:
            log.error("%s", error.message)
            raise

    def _send_metadata(self) -> None:
        if self.reply_metadata == (self._sent_metadata or {}):
            return
        what = f"The reply metadata of {self.method}"
        given = self.reply_metadata
        # So that the error of metadata that cannot travel still can.
        self.reply_metadata, self._sent_metadata = {}, None
        try:
            metadata = copy_metadata(given, what)
        except RpcError as error:
            raise RpcError("INTERNAL", error.message) from None
        body = within_metadata_limit(encode_fields({"metadata": metadata}), self._host.terms.max_metadata_bytes, what)
        self.reply_metadata, self._sent_metadata = given, metadata
        self._host.outbox.post(frames.METADATA, self._id, body)

    def _prepare_reply(self) -> None:
        if self._id == 0 or self._is_over:
            return
        if self._host.outbox.excess_bytes > 0:
            raise self._host.outbox.over_limit()
        if self.reply_metadata or self._sent_metadata:
            self._send_metadata()

    def _reply(self, body: bytes) -> None:
        if self._is_over:
            return
        outbox = self._host.outbox
        if self._id != 0:
            outbox.add(frames.REPLY, self._id, body)
            outbox.flush() if len(self._running.calls) == 1 else outbox.flush_soon()
        self._end(None)

    def _public(self, error: Exception) -> RpcError:
        """What the caller may learn of anything that a handler raises. The rest is logged."""
        if isinstance(error, FailedCallError):
            if error.code in ("CANCELLED", "DEADLINE_EXCEEDED"):
                return RpcError(error.code, f"A call made by {self.method} was cancelled or ran out of time.")
        elif isinstance(error, RpcError):
            if self._id == 0:
                log.warning("A one-way message of %s failed: %s", self.method, error)
            return error
        log.error("The handler of %s failed.", self.method, exc_info=error)
        return RpcError("INTERNAL", f"{self.method} failed. The log of the end that serves it has the cause.")

    def _fail(self, error: RpcError) -> None:
        if not self._is_over:
            self._send_error(error)
            self._end(error)

    def _expire(self) -> None:
        self._abort(timed_out(self.method))

    def _abort(self, error: RpcError) -> None:
        if not self._is_over:
            self._send_error(error)
            self.cancel(error)

    def _send_error(self, error: RpcError) -> None:
        if self._id == 0:
            return
        fields, data = error_fields(error), b""
        try:
            self._send_metadata()
            if error.reason is not None:
                payload = self._served.contract.errors.get(error.reason, VALUE)
                data = self._host.encode(payload, error.data, "INTERNAL", "error's data", self.method)
                if type(data) is WithSpans:
                    raise RpcError("INTERNAL", f"The data of an error of {self.method} cannot hold a moved array.")
                fields |= {"reason": str(error.reason), "encoding": payload.id}
                if payload.description is not None:
                    fields["schema"] = payload.description
        except RpcError as unsendable:
            log.error("%s", unsendable.message)
            fields, data = error_fields(unsendable), b""
        self._host.outbox.post(frames.ERROR, self._id, as_prefix(encode_fields(fields)) + data)

    def _end(self, error: RpcError | None) -> None:
        self._is_over = True
        if self._id == 0:
            self._running.oneways.remove(self)
        else:
            del self._running.calls[self._id]
        if self._timer is not None:
            self._timer.cancel()
        if self._window is not None:
            self._window.close()
        if self._items is not None:
            self._items.discard(error or RpcError("FAILED_PRECONDITION", f"The call {self.method} has ended."))
        self._host.note_progress()
