from __future__ import annotations

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextvars import copy_context
from dataclasses import replace

from ..encoding.faults import NOTHING
from ..errors import Data, RpcError, is_cancellation
from ..load.worker import Outcome
from ..wire.fields import Metadata
from .caller import Options
from .captured import Captured
from .failures import failed
from .middleware import Middleware, MiddlewareCall, run_chain
from .outgoing_call import OutgoingCall


class CallerSide(MiddlewareCall):
    """Makes one call inside a client's middleware."""

    side = "caller"

    def __init__(
        self, chain: tuple[Middleware, ...], address: str, name: str, input: object, options: Options, has_output: bool
    ) -> None:
        super().__init__(has_output)
        self._chain = chain
        self._input = input
        self._options = options
        self.address = address
        """As it was given to `connect`."""
        self.method = name
        self.metadata = dict(options.metadata or {})
        self.reply_metadata = {}

    @property
    def remaining(self) -> float:
        return max(0.0, self._options.deadline - asyncio.get_running_loop().time())

    async def input(self) -> Data:
        copy = self._input.copy() if isinstance(self._input, Captured) else None
        return None if copy is NOTHING else copy

    async def call(self, start: Callable[[Options], Awaitable[OutgoingCall]]) -> Data:
        async def core() -> None:
            call = await start(self._final_options())
            self.peer = call.peer
            self._output = await call.result()

        await self._run(core)
        return self._output

    async def send(self, send: Callable[[Options], Awaitable[None]]) -> None:
        await self._run(lambda: send(self._final_options()))

    async def stream(self, start: Callable[[Options], Awaitable[OutgoingCall]]) -> AsyncGenerator[Data, None]:
        """The chain runs in a task of its own, whose `next` ends when the reader does."""
        loop = asyncio.get_running_loop()
        started: asyncio.Future[OutgoingCall] = loop.create_future()
        reader_failure: asyncio.Future[RpcError | None] = loop.create_future()

        async def core() -> None:
            call = await start(self._final_options())
            self.peer = call.peer
            started.set_result(call)
            try:
                if error := await reader_failure:
                    raise error
            finally:
                call.abort()

        async def run() -> Outcome[None]:
            try:
                await self._run(core)
            except BaseException as error:
                if is_cancellation(error):
                    raise
                return Outcome(error=error)
            return Outcome()

        chain = loop.create_task(run())
        failure: RpcError | None = RpcError("CANCELLED", f"The call {self.method} was cancelled.")
        try:
            either: list[asyncio.Future[Data]] = [started, chain]
            await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
            if started.done():
                call = started.result()
                while await call.wait_for_item():
                    yield call.take_item()
            failure = None
        except RpcError as error:
            failure = error
        finally:
            if not started.done():
                chain.cancel()
            else:
                started.result().close()
                if not reader_failure.done():
                    reader_failure.set_result(failure)
            await asyncio.wait([chain])
        chain.result().take()

    async def _run(self, core: Callable[[], Awaitable[None]]) -> None:
        async def marked() -> None:
            try:
                await core()
            except RpcError as error:
                raise failed(error) from error.__cause__

        await run_chain(self._chain, self, marked)

    def _final_options(self) -> Options:
        context = copy_context()
        return replace(
            self._options,
            metadata=self.metadata or None,
            on_metadata=lambda metadata: context.run(self._on_metadata, metadata),
        )

    def _on_metadata(self, metadata: Metadata) -> None:
        self.reply_metadata = dict(metadata)
        if self._options.on_metadata is not None:
            self._options.on_metadata(metadata)
