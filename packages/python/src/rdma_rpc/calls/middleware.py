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
    has_begun = has_succeeded = False
    failure: BaseException | None = None

    async def next() -> None:
        nonlocal has_begun, has_succeeded, failure
        if has_begun:
            raise RpcError("INTERNAL", f"A middleware of {call.method} called next() twice.")
        has_begun = True
        try:
            await (core() if len(chain) == 1 else run_chain(chain[1:], call, core))
        except BaseException as error:
            failure = error
            raise
        has_succeeded = True

    try:
        await chain[0](call, next)
        if failure is not None:
            raise failure
    finally:
        # An error's traceback refers to this frame, which would keep the call's payloads in a cycle.
        failure = None
    if not (has_succeeded if has_begun else call._is_answered):
        remedy = "It must await next(), raise an error or assign call.output."
        raise RpcError("INTERNAL", f"A middleware of {call.method} returned before its call had ended. {remedy}")
