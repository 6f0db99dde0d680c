"""A service's client: one function for each method, over a connection's `call`, `stream` and `send`."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing
from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from .contracts import Service, ServiceMethod, check_service
from .errors import Data, RpcError

if TYPE_CHECKING:
    from .connection import Connection


def create_client(connection: Connection, service: Service[Any, Any]) -> Any:
    check_service(service)
    return SimpleNamespace(**{key: _stub(connection, method) for key, method in service.methods.items()})


def _stub(connection: Connection, method: ServiceMethod) -> Callable[..., Data]:
    streams = method.contract.streams_output
    function: Any = connection.send if method.is_oneway else connection.stream if streams else connection.call
    start = partial(function, method.name, contract=method.contract)
    if not method.error_classes:
        return start

    async def call(result: Awaitable[Data]) -> Data:
        try:
            return await result
        except RpcError as error:
            raise _as_declared(error, method) from error.__cause__

    async def stream(items: AsyncGenerator[Data, None]) -> AsyncGenerator[Data, None]:
        try:
            async with aclosing(items):
                async for item in items:
                    yield item
                    del item
        except RpcError as error:
            raise _as_declared(error, method) from error.__cause__

    # `start` takes the input over, so it runs at once and not when the result is awaited.
    finish: Any = stream if streams else call
    return lambda *args, **options: finish(start(*args, **options))


def _as_declared(error: RpcError, method: ServiceMethod) -> RpcError:
    if error.reason is None or error.reason not in method.error_classes:
        return error
    declared = RpcError.__new__(method.error_classes[error.reason])
    RpcError.__init__(declared, error.code, error.message, error.reason, error.data)
    return declared
