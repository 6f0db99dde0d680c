"""Middleware: what it sees of a call on either end, and the rules of its chain."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Sequence
from typing import Literal, TypeAlias

from ..errors import Data, RpcError, invalid
from .host import Peer


class MiddlewareCall(ABC):
    """A middleware's first argument."""

    side: Literal["caller", "handler"]
    method: str
    metadata: dict[str, str | bytes]
    """A caller's middleware may add to it before `next`."""
    reply_metadata: dict[str, str | bytes]
    """A handler's middleware may add to it before or after `next`."""
    peer: Peer | None = None
    """For a caller it is None until the call has left."""

    def __init__(self, has_output: bool) -> None:
        self._has_output = has_output
        self._output: Data = None
        self._is_answered = False

    @property
    @abstractmethod
    def remaining(self) -> float:
        """Seconds until the deadline, or infinity."""

    @abstractmethod
    async def input(self) -> Data:
        """The argument, or None if it is a stream."""

    @property
    def output(self) -> Data:
        """The result, after `next`. Assigning it replaces the result, or without `next` answers the call."""
        return self._read_output()

    @output.setter
    def output(self, result: Data) -> None:
        if not self._has_output:
            raise TypeError(f"{self.method} has no single result, so middleware cannot assign its output.")
        self._output = result
        self._is_answered = True

    def _read_output(self) -> Data:
        return self._output


Next: TypeAlias = Callable[[], Awaitable[None]]
Middleware: TypeAlias = Callable[[MiddlewareCall, Next], Awaitable[None]]


def check_middleware(use: Sequence[Middleware]) -> tuple[Middleware, ...]:
    if not isinstance(use, list | tuple) or not all(map(callable, use)):
        raise invalid("use must be a list of async functions of (call, next).")
    return tuple(use)


async def run_chain(chain: tuple[Middleware, ...], call: MiddlewareCall, core: Next) -> None:
    """Runs `core` inside the chain, whose first member is the outermost."""
    step = _Step(call, core if len(chain) == 1 else lambda: run_chain(chain[1:], call, core))
    try:
        await chain[0](call, step.next)
        if step.failure is not None:
            raise step.failure
    finally:
        # An error's traceback refers to the step, which would keep the call's payloads in a cycle.
        step.failure = None
    if not (step.has_succeeded if step.has_begun else call._is_answered):
        remedy = "It must await next(), raise an error or assign call.output."
        raise RpcError("INTERNAL", f"A middleware of {call.method} returned before its call had ended. {remedy}")


class _Step:
    """One middleware's `next`."""

    def __init__(self, call: MiddlewareCall, inner: Next) -> None:
        self._call = call
        self._inner = inner
        self.has_begun = False
        self.has_succeeded = False
        self.failure: BaseException | None = None

    async def next(self) -> None:
        if self.has_begun:
            raise RpcError("INTERNAL", f"A middleware of {self._call.method} called next() twice.")
        self.has_begun = True
        try:
            await self._inner()
        except BaseException as error:
            self.failure = error
            raise
        self.has_succeeded = True
