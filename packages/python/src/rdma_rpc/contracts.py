"""Services, which `rdma-rpc generate python` writes, and `Server.add` and `Connection.client` take."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from inspect import isasyncgenfunction, isgeneratorfunction
from typing import Any, Generic, NamedTuple, Never, TypeAlias, TypeVar

from .calls.call import Handler
from .calls.methods import Contract, declare
from .encoding.payloads import Payload, Streamed
from .errors import Code, FailedCallError, RpcError, invalid

HandlersT = TypeVar("HandlersT")
ClientT = TypeVar("ClientT")
DataT = TypeVar("DataT")

# No program passes the callable. It makes mypy take the protocol from the service first, and so name a handler's fault.
HandlersOf: TypeAlias = HandlersT | Callable[[HandlersT], Never]


class DeclaredError(RpcError, Generic[DataT]):
    """The base of a class for one reason. A handler raises that class, and a client catches it."""

    reason: str
    data: DataT

    def __init__(self, data: DataT, code: Code = "FAILED_PRECONDITION") -> None:
        super().__init__(code, f"The call failed: {self.reason}.", self.reason, data)
        # `copy` and `pickle` call the constructor with these.
        self.args = (data, code)


@dataclass(frozen=True)
class Method:
    input: Payload | Streamed
    output: Payload | Streamed | None
    """None for a one-way method."""
    errors: Mapping[str | type[DeclaredError[Any]], Payload] = field(default_factory=dict)
    idempotent: bool = False
    name: str | None = None


def method(
    input: Payload | Streamed,
    output: Payload | Streamed,
    *,
    errors: Mapping[str | type[DeclaredError[Any]], Payload] | None = None,
    idempotent: bool = False,
    name: str | None = None,
) -> Method:
    """A request and its response. `name` is its name in Node.js, where that differs from its key in the service."""
    return Method(input, output, errors or {}, idempotent, name)


def oneway(input: Payload, *, name: str | None = None) -> Method:
    """A message without a reply."""
    return Method(input, None, name=name)


class ServiceMethod(NamedTuple):
    """A method of a service, checked and in the form that servers and clients read."""

    name: str
    """`service/method`"""
    contract: Contract
    is_oneway: bool
    is_idempotent: bool
    error_classes: Mapping[str, type[RpcError]]
    """What a client raises, by reason."""


@dataclass(frozen=True)
class Service(Generic[HandlersT, ClientT]):
    """The type arguments are the protocols of its handlers and of its client."""

    name: str
    methods: Mapping[str, ServiceMethod]
    """By their names in Python."""


def service(name: str, methods: Mapping[str, Method]) -> Service[Any, Any]:
    """The contract that a server and its clients share."""
    if not isinstance(methods, Mapping):
        raise invalid(f"The service {name} needs a dict of methods.")
    return Service(name, {key: _compile(name, key, each) for key, each in methods.items()})


def check_service(candidate: object) -> None:
    if not isinstance(candidate, Service):
        remedy = "Take one from a module that `rdma-rpc generate python` wrote, or from protobuf_service()."
        raise invalid(f"{candidate!r} is no service. {remedy}")


def handlers_of(served: Service[Any, Any], handlers: object) -> list[tuple[ServiceMethod, Handler]]:
    """Pairs each method with its handler, which is an attribute of `handlers` or an item of a dict."""
    check_service(served)
    if isinstance(handlers, type):
        raise invalid(f"The handlers of {served.name} are a class. Pass an instance: {handlers.__name__}().")
    found: dict[str, Any] = {
        key: handlers.get(key) if isinstance(handlers, dict) else getattr(handlers, key, None) for key in served.methods
    }
    if missing := [key for key, handler in found.items() if not callable(handler)]:
        raise invalid(f"The handlers of {served.name} lack a function for {', '.join(missing)}.")
    pairs = [(served.methods[key], handler) for key, handler in found.items()]
    for each, handler in pairs:
        if not each.contract.streams_output and (isgeneratorfunction(handler) or isasyncgenfunction(handler)):
            raise invalid(f"The handler of {each.name} yields, but its output is no stream. Return one result.")
    return pairs


def _compile(service_name: str, key: str, given: Method) -> ServiceMethod:
    if not isinstance(given, Method):
        raise invalid(f"{service_name}/{key} is no method. Define it with method() or oneway().")
    name = f"{service_name}/{given.name or key}"
    errors = {error if isinstance(error, str) else error.reason: data for error, data in given.errors.items()}
    # As a FailedCallError, an error that a handler lets through does not reach that handler's own caller.
    error_classes = {
        error.reason: type(error.__name__, (error, FailedCallError), {"__module__": error.__module__})
        for error in given.errors
        if not isinstance(error, str)
    }
    contract = declare(name, given.input, given.output, errors)
    return ServiceMethod(name, contract, given.output is None, given.idempotent, error_classes)
