from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Hashable, Iterable
from functools import partial, wraps
from inspect import isasyncgenfunction, iscoroutinefunction, signature, unwrap
from math import inf
from typing import Any, Protocol, TypeAlias, TypeVar, cast, overload

import numpy as np

from ..calls.call import Call
from ..calls.incoming_call import IncomingCall
from ..calls.invocation import CAPTURED, invoke
from ..errors import Data, RpcError, invalid
from ..options import check_integer, check_seconds
from ..stubs import BatchedResult
from .batcher import Batcher, BatchOptions
from .entries import AwaitedEntry, Entry

SelfT = TypeVar("SelfT")
InputT = TypeVar("InputT")
OutputT = TypeVar("OutputT")

_Results: TypeAlias = Iterable[OutputT] | Awaitable[Iterable[OutputT]]


class _Decorator(Protocol):
    @overload
    def __call__(
        self, function: Callable[[list[InputT], list[Call]], _Results[OutputT] | None], /
    ) -> Callable[[InputT, Call], BatchedResult[OutputT]]: ...

    @overload
    def __call__(
        self, function: Callable[[SelfT, list[InputT], list[Call]], _Results[OutputT] | None], /
    ) -> Callable[[SelfT, InputT, Call], BatchedResult[OutputT]]: ...


def batched(
    *, max_size: int = 32, max_wait: float = 0, concurrency: int = 1, key: Callable[[Any], object] | None = None
) -> _Decorator:
    """Turns a function or method of (inputs, calls), which returns a result for each input, into a handler.

    A batch runs as soon as the function is free, or after `max_wait` seconds if it is not full. Only inputs with equal
    keys share one.
    """
    check_integer("max_size", max_size, 1, 2**24)
    check_integer("concurrency", concurrency, 1, 1024)
    if check_seconds("max_wait", max_wait) == inf:
        raise invalid("max_wait must be finite, or a batch that does not fill would never run.")
    if key is not None and not callable(key):
        raise invalid("key must be a function of one input.")
    return cast(_Decorator, partial(_decorate, BatchOptions(max_size, max_wait, concurrency), key))


def _decorate(options: BatchOptions, key: Callable[[Any], object] | None, function: Callable[..., Data]) -> Data:
    if not (_takes(function, 2) or _takes(function, 3)) or isasyncgenfunction(function):
        raise invalid("batched() takes a function of (inputs, calls) that returns a list of results.")
    is_async = any(map(iscoroutinefunction, (function, unwrap(function), type(function).__call__)))
    # By event loop and instance. A batcher is here only while it has calls, which keep that instance alive.
    batchers: dict[tuple[int, int], Batcher] = {}

    @wraps(function)
    async def handler(*arguments: Data) -> Data:
        input, call = arguments[-2:]
        if type(call) is not IncomingCall:
            raise TypeError("A batched handler takes an input, and the Call that a server has given its handler.")
        if asyncio.get_running_loop() is not call.host.loop:
            raise RuntimeError("A batched handler runs on its server's event loop. Await it in an `async def` handler.")
        served = call.served
        is_served = served.handler is handler or getattr(served.handler, "__func__", None) is handler
        if is_served and served.streams:
            raise RpcError("FAILED_PRECONDITION", f"{call.method} is batched, so it neither takes nor gives a stream.")
        group = None if key is None else _hashable(key(input))
        hash(group)
        owner = id(call.host.loop), id(arguments[0]) if len(arguments) > 2 else 0
        if (batcher := batchers.get(owner)) is None:
            bound = partial(function, *arguments[:-2])
            batcher = batchers[owner] = Batcher(bound, is_async, options, call, partial(batchers.pop, owner))
        if is_served and call.host.endpoint.serve is invoke:
            # Nothing awaits this handler, so its call needs no task while it waits.
            deferred = Entry(call, input, group)
            call.defer(deferred)
            batcher.add(deferred)
            return CAPTURED
        entry = AwaitedEntry(call, input, group, is_served)
        batcher.add(entry)
        try:
            return (await entry.settled).take()
        except asyncio.CancelledError:
            entry.cancel()
            raise

    return handler


def _takes(function: Callable[..., Data], count: int) -> bool:
    try:
        signature(function, follow_wrapped=False).bind(*[None] * count)
    except TypeError:
        return False
    return True


def _hashable(key: Data) -> Hashable:
    """Lists and arrays, such as a shape, compare by their contents."""
    if isinstance(key, np.ndarray):
        key = key.tolist()
    return tuple(map(_hashable, key)) if isinstance(key, list | tuple) else cast(Hashable, key)
