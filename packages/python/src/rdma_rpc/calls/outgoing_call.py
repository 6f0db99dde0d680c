from __future__ import annotations

import asyncio
from math import inf
from traceback import format_exception_only

from ..encoding.binary import Body, WithSpans
from ..encoding.payloads import BY_ID
from ..errors import Data, RpcError, invalid, is_cancellation, log, protocol_error
from ..load.worker import CallThread
from ..wire import frames
from ..wire.fields import Fields, Metadata
from .caller import Binding, Caller, Options
from .captured import Captured
from .failures import timed_out
from .methods import STREAMED_INPUT, STREAMED_OUTPUT, agree
from .sources import is_source, may_block, send_from_thread, send_on_loop
from .windows import ItemQueue, SendWindow


class OutgoingCall:
    """A call with an answer, from its first frame to its last. Whoever starts one must `abort` it in the end."""

    def __init__(self, caller: Caller, binding: Binding, input: object, options: Options) -> None:
        self._caller = caller
        self._host = host = caller.host
        self._on_metadata = options.on_metadata
        self.binding = binding
        self.peer = host.peer
        self.items: ItemQueue | None = None
        self._item: Body | None = None
        self._window: SendWindow | None = None
        self._source: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._unsendable: RpcError | None = None
        self._is_over = False
        streams_input = binding.shape in STREAMED_INPUT
        if isinstance(input, Captured) and not streams_input:
            body = input.body_for(host, binding.input)
        else:
            # Only the server's reflection has told that a list is meant as a stream.
            input, body = input.copy() if isinstance(input, Captured) else input, b""
            if not is_source(input):
                raise invalid(
                    f"The input of {binding.name} is a stream, so it must be a list, a generator or the like."
                )
        body, flags = caller.with_options(binding.name, options, body)
        self._id = call_id = caller.next_id()
        self.answer: asyncio.Future[Body | RpcError] = host.loop.create_future()
        if binding.shape in STREAMED_OUTPUT:
            self.items = ItemQueue(host, call_id)
        caller.calls[call_id] = self
        if options.deadline != inf:
            self._timer = host.loop.call_at(options.deadline, self._expire)
        if type(body) is WithSpans:
            self._source = host.loop.create_task(self._send_after_spans(body, flags))
        else:
            self._send(body, flags)
        # An eager task sends its first items at once, and those must follow the call.
        if streams_input and not self._is_over:
            self._window = SendWindow(host, call_id, host.terms.peer_window_bytes)
            self._source = host.loop.create_task(self._send_items(self._window, input))

    async def wait_for_item(self) -> bool:
        """Returns False at the end of the streamed output."""
        assert self.items is not None
        self._item = await self.items.next()
        return self._item is not None

    def take_item(self) -> Data:
        """A separate step, so that no generator's variable holds on to an item whose blocks the reader has dropped."""
        body, self._item = self._item, None
        assert body is not None
        return self._decode(body)

    def close(self) -> None:
        """The reader of the streamed output has left."""
        assert self.items is not None
        self.abort()
        self.items.discard()

    def _decode(self, body: Body) -> Data:
        output = self.binding.output
        if isinstance(output, RpcError):
            raise RpcError(output.code, output.message)
        return self._host.decode(output, body, "INTERNAL", "output", self.binding.name)

    async def result(self) -> Data:
        try:
            answer = await self.answer
        except BaseException:
            self.abort()
            raise
        if isinstance(answer, RpcError):
            raise answer
        return self._decode(answer)

    def on_frame(self, kind: int, body: Body) -> None:
        if kind == frames.REPLY:
            self.end(body)
        elif kind == frames.ITEM and self.items is not None:
            if error := self.items.push(body):
                self.abort(error)
        elif kind == frames.ERROR:
            self.end(self._read_error(body))
        elif kind == frames.METADATA:
            self._tell_metadata(Fields(body).metadata("metadata"))
        elif kind == frames.CREDIT and self._window is not None:
            self._window.on_credit(body)
        elif kind == frames.STOP and self._window is not None:
            self._stop_source()
        else:
            raise protocol_error(f"a frame of type {kind} does not fit a call of {self.binding.name}")

    def abort(self, error: RpcError | None = None) -> None:
        """Ends the call from this side, unless it is over."""
        if self._is_over:
            return
        error = error or RpcError("CANCELLED", f"The call {self.binding.name} was cancelled.")
        self.end(error)
        self._host.outbox.post(
            frames.CANCEL, self._id, b"", frames.DEADLINE_PASSED * (error.code == "DEADLINE_EXCEEDED")
        )

    def end(self, answer: Body | RpcError) -> None:
        self._is_over = True
        del self._caller.calls[self._id]
        self._host.outbox.withdraw(self._id)
        if self._timer is not None:
            self._timer.cancel()
        if self._source is not None:
            self._stop_source()
        if self.items is not None:
            self.items.end(answer if isinstance(answer, RpcError) else None)
        elif not self.answer.done():
            self.answer.set_result(answer)
        self._host.note_progress()

    def encode_item(self, item: object) -> bytes:
        try:
            return self._host.encode(self.binding.input, item, "INVALID_ARGUMENT", "input", self.binding.name)
        except RpcError as error:
            self._unsendable = error
            raise

    async def offer_item(self, body: WithSpans) -> None:
        try:
            await self._host.offer(self._id, body, "input", self.binding.name)
        except RpcError as error:
            self._unsendable = error
            raise

    def send_item(self, body: bytes) -> None:
        if self._window is not None and not self._window.is_closed:
            self._window.send(frames.ITEM, body)

    def _send(self, body: bytes, flags: int) -> None:
        outbox = self._host.outbox
        outbox.add(frames.CALL, self._id, body, flags, self.binding.id)
        outbox.flush() if len(self._caller.calls) == 1 else outbox.flush_soon()

    async def _send_after_spans(self, body: WithSpans, flags: int) -> None:
        try:
            await self.offer_item(body)
            self._send(body, flags)
        except RpcError as error:
            self.abort(error)

    def _expire(self) -> None:
        self.abort(timed_out(self.binding.name))

    def _tell_metadata(self, metadata: Metadata) -> None:
        try:
            if self._on_metadata is not None:
                self._on_metadata(metadata)
        except BaseException:
            log.exception("The on_metadata of a call of %s failed.", self.binding.name)

    def _read_error(self, body: Body) -> RpcError:
        fields, data = Fields.before(body)
        error = fields.error()
        if "reason" in fields:
            error.reason, encoding = fields.text("reason"), fields.text("encoding")
            declared = self.binding.errors.get(error.reason)
            if declared is not None or encoding in BY_ID or "schema" in fields:
                name = self.binding.name
                try:
                    # A Python handler need not declare its errors, so a plain value may stand for any payload.
                    payload = BY_ID.get(encoding) or agree(
                        encoding, fields.get("schema"), declared, f"An error of {name}"
                    )
                    error.data = self._host.decode(payload, data, "INTERNAL", "error's data", name)
                except RpcError as unreadable:
                    return unreadable
        return error

    def _stop_source(self) -> None:
        """Cancels once only: a second cancellation would interrupt the source's own clean-up."""
        if self._window is not None:
            self._window.close()
        if self._source is not None and not self._source.cancelling():
            self._source.cancel()

    async def _send_items(self, window: SendWindow, source: Data) -> None:
        try:
            if may_block(source):
                thread = CallThread()
                try:
                    await send_from_thread(self, window, source, thread)
                finally:
                    thread.leave()
            else:
                await send_on_loop(self, window, source)
        except BaseException as cause:
            if is_cancellation(cause):
                raise
            self._fail_source(cause)
        else:
            if not window.is_closed:
                self._host.outbox.post(frames.END, self._id)

    def _fail_source(self, cause: BaseException) -> None:
        what = f"The source of the input of {self.binding.name} failed"
        # The call must not keep this error, whose traceback holds the item and the call.
        unsendable, self._unsendable = self._unsendable, None
        if self._is_over:
            log.error("%s after its call had ended.", what, exc_info=cause)
        elif unsendable is not None and cause is unsendable:
            self.abort(RpcError(unsendable.code, unsendable.message))
        else:
            failure = RpcError("CANCELLED", f"{what}: {format_exception_only(type(cause), cause)[0].strip()}")
            failure.__cause__ = cause
            self.abort(failure)
