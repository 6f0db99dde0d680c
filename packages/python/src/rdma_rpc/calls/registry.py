from __future__ import annotations

from dataclasses import dataclass, field
from inspect import isasyncgenfunction, iscoroutinefunction, isgeneratorfunction, signature, unwrap

from ..encoding.payloads import Payload
from ..errors import RpcError, invalid, shorten
from ..load.call_queue import Cost
from ..wire.fields import Fields
from .call import Call, Handler
from .methods import REFLECTION, SHAPES, STREAMED_INPUT, STREAMED_OUTPUT, Contract, agree, describe


@dataclass(frozen=True, slots=True)
class _Method:
    handler: Handler
    is_plain: bool
    contract: Contract
    shape: str
    """As reflection lists it."""
    shapes: frozenset[str]
    """Those that a caller may use."""
    is_idempotent: bool
    cost: Cost = field(default_factory=Cost)


@dataclass(frozen=True, slots=True)
class Served:
    """A method as one peer has bound it."""

    name: str
    handler: Handler
    is_plain: bool
    """Whether the handler is a `def`, which runs in a thread."""
    is_oneway: bool
    streams_input: bool
    streams_output: bool
    streams: bool
    input: Payload
    output: Payload
    contract: Contract
    cost: Cost


def _yields(handler: Handler) -> bool:
    return any(isgeneratorfunction(it) or isasyncgenfunction(it) for it in (handler, type(handler).__call__))


def _is_async(handler: Handler) -> bool:
    return any(iscoroutinefunction(it) or isasyncgenfunction(it) for it in (handler, type(handler).__call__))


def _shapes_of(handler: Handler, contract: Contract) -> tuple[str, frozenset[str]]:
    """What is not declared is the caller's choice: behind a decorator, only its result shows that a handler streams."""
    must_stream = contract.streams_output or _yields(handler)
    seems_to_stream = must_stream or _yields(unwrap(handler))
    inputs = [False, True] if contract.streams_input is None else [contract.streams_input]
    outputs = [True] if must_stream else [False, True] if seems_to_stream or contract.output is None else [False]
    shapes = {SHAPES[input, output] for input in inputs for output in outputs}
    if contract.streams_input is None and not must_stream:
        shapes.add("oneway")
    return SHAPES[inputs[0], seems_to_stream], frozenset(shapes)


class Registry:
    """The methods that an endpoint serves."""

    def __init__(self) -> None:
        self.methods: dict[str, _Method] = {}

    def add(self, name: str, handler: Handler, contract: Contract, is_oneway: bool, is_idempotent: bool) -> None:
        if name in self.methods:
            raise RpcError("ALREADY_EXISTS", f"The method {name} has been added already.")
        try:
            signature(handler, follow_wrapped=False).bind(None, None)
        except TypeError:
            raise invalid(f"The handler of {name} must be a function of two arguments: (request, call).") from None
        if is_oneway and (_yields(handler) or contract.streams_input or contract.output):
            raise invalid(f"{name} is one-way, so it has neither a stream nor an output.")
        shape, shapes = ("oneway", frozenset(["oneway"])) if is_oneway else _shapes_of(handler, contract)
        self.methods[name] = _Method(handler, not _is_async(handler), contract, shape, shapes, is_idempotent)

    def add_reflection(self) -> None:
        self.add(REFLECTION, self._list, Contract(), is_oneway=False, is_idempotent=True)

    def resolve(self, bind: Fields) -> Served:
        """Raises the error for the caller if the method is unknown, or defined otherwise there."""
        name, shape = bind.text("name"), bind.text("shape")
        method = self.methods.get(name)
        if method is None:
            raise RpcError("UNIMPLEMENTED", f"The peer serves no method {name}.")
        if shape not in method.shapes:
            difference = f"{shorten(shape)} for its caller, but {method.shape} for its handler"
            raise RpcError("FAILED_PRECONDITION", f"The shape of {name} is {difference}.")
        contract = method.contract
        input = agree(bind.text("input"), bind.get("inputSchema"), contract.input, f"The input of {name}")
        declared_output = None if shape == "oneway" else contract.output
        output = agree(bind.text("output"), bind.get("outputSchema"), declared_output, f"The output of {name}")
        streams_input, streams_output = shape in STREAMED_INPUT, shape in STREAMED_OUTPUT
        kind = shape == "oneway", streams_input, streams_output, streams_input or streams_output
        return Served(name, method.handler, method.is_plain, *kind, input, output, contract, method.cost)

    async def _list(self, request: object, call: Call) -> object:
        files_of = request.get("protobufFilesOf") if isinstance(request, dict) else None
        services: dict[str, list[object]] = {}
        for name, method in self.methods.items():
            if name != REFLECTION:
                service, own_name = name.rsplit("/", 1)
                described = describe(own_name, method.shape, method.contract, method.is_idempotent, name == files_of)
                services.setdefault(service, []).append(described)
        return [{"name": name, "methods": methods} for name, methods in services.items()]
