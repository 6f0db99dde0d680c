from __future__ import annotations

import asyncio

from ..encoding.snapshot import snapshot_error
from ..errors import Data, RpcError
from .incoming_call import IncomingCall
from .invocation import CAPTURED, invoke
from .middleware import Middleware, MiddlewareCall, run_chain


async def serve_through(chain: tuple[Middleware, ...], call: IncomingCall) -> object:
    view = _HandlerSide(call)
    await run_chain(chain, view, view.invoke)
    return view.finish()


class _HandlerSide(MiddlewareCall):
    side = "handler"

    def __init__(self, call: IncomingCall) -> None:
        super().__init__(has_output=not (call.served.is_oneway or call.served.streams_output))
        self._call = call
        self._has_run = False
        self.method = call.method
        self.metadata = call.metadata
        self.reply_metadata = call.reply_metadata
        self.peer = call.peer

    @property
    def remaining(self) -> float:
        return self._call.remaining

    async def input(self) -> Data:
        return None if self._call.served.streams_input else self._call.input()

    async def invoke(self) -> None:
        call = self._call
        call.metadata, call.reply_metadata = self.metadata, self.reply_metadata
        try:
            if call.ended_by is None and (result := await invoke(call)) is not CAPTURED:
                call.capture(result)
        except asyncio.CancelledError:
            if call.ended_by is None:
                raise
        except RpcError as error:
            raise snapshot_error(error) from error.__cause__
        except (SystemExit, KeyboardInterrupt) as error:
            # If a middleware runs `next` in a task of its own, these two would end the event loop.
            raise RuntimeError(f"The handler raised {type(error).__name__}.") from error
        if call.ended_by is not None:
            raise RpcError(call.ended_by.code, call.ended_by.message)
        self._has_run, self._is_answered = True, False

    def finish(self) -> object:
        self._call.reply_metadata = self.reply_metadata
        return self._output if self._is_answered else CAPTURED

    def _read_output(self) -> Data:
        """The middleware may change its copy, which is therefore encoded in the result's place."""
        if self._call.captured is not None and self._has_run and not self._is_answered:
            self.output = self._call.captured.copy()
        return self._output
