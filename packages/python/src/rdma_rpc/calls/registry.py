from __future__ import annotations

from dataclasses import dataclass
from inspect import isasyncgenfunction, iscoroutinefunction, isgeneratorfunction, signature
from typing import NamedTuple

from ..encoding.payloads import Payload
from ..errors import RpcError, invalid, shorten
from ..wire.fields import Fields
from .call import Call, Handler
from .methods import REFLECTION, SHAPES, STREAMED_INPUT, STREAMED_OUTPUT, Contract, agree, describe
from .threads import Threads


@dataclass(frozen=True, slots=True)
class _Method:
    handler: Handler
    """A coroutine function, or an async generator function if it `yields`."""
    yields: bool
    contract: Contract
    is_oneway: bool
    is_idempotent: bool

    @property
    def shape(self) -> str:
        return "oneway" if self.is_oneway else SHAPES[bool(self.contract.streams_input), self.yields]

    def takes(self, shape: str) -> bool:
        """A handler that has not declared its input takes it as it comes."""
        if shape == self.shape or self.is_oneway or self.contract.streams_input is not None:
            return shape == self.shape
        return shape == SHAPES[True, self.yields] or (shape == "oneway" and not self.yields)


class Served(NamedTuple):
    """A method as one peer has bound it."""

    name: str
    handler: Handler
    is_oneway: bool
    streams_input: bool
    streams_output: bool
    input: Payload
    output: Payload
    contract: Contract


class Registry:
    """The methods that an endpoint serves."""

    def __init__(self, threads: int = 1) -> None:
        self.methods: dict[str, _Method] = {}
        self._threads = Threads(threads)

    def add(self, name: str, handler: Handler, contract: Contract, is_oneway: bool, is_idempotent: bool) -> None:
        if name in self.methods:
            raise RpcError("ALREADY_EXISTS", f"The method {name} has been added already.")
        try:
            signature(handler).bind(None, None)
        except TypeError:
            raise invalid(f"The handler of {name} must be a function of two arguments: (request, call).") from None
        functions = (handler, type(handler).__call__)
        yields = any(map(isasyncgenfunction, functions))
        if any(map(isgeneratorfunction, functions)):
            handler, yields = self._threads.generator(handler), True
        elif not yields and not any(map(iscoroutinefunction, functions)):
            handler = self._threads.function(handler)
        if contract.streams_output and not yields:
            handler, yields = self._threads.items_of(handler), True
        if is_oneway and (yields or contract.streams_input or contract.output):
            raise invalid(f"{name} is one-way, so it has neither a stream nor an output.")
        self.methods[name] = _Method(handler, yields, contract, is_oneway, is_idempotent)

    def add_reflection(self) -> None:
        self.add(REFLECTION, self._list, Contract(), is_oneway=False, is_idempotent=True)

    def resolve(self, bind: Fields) -> Served:
        """Raises the error for the caller if the method is unknown, or defined otherwise there."""
        name, shape = bind.text("name"), bind.text("shape")
        method = self.methods.get(name)
        if method is None:
            raise RpcError("UNIMPLEMENTED", f"The peer serves no method {name}.")
        if not method.takes(shape):
            difference = f"{shorten(shape)} for its caller, but {method.shape} for its handler"
            raise RpcError("FAILED_PRECONDITION", f"The shape of {name} is {difference}.")
        contract = method.contract
        input = agree(bind.text("input"), bind.get("inputSchema"), contract.input, f"The input of {name}")
        declared_output = None if shape == "oneway" else contract.output
        output = agree(bind.text("output"), bind.get("outputSchema"), declared_output, f"The output of {name}")
        streams = shape in STREAMED_INPUT, shape in STREAMED_OUTPUT
        return Served(name, method.handler, shape == "oneway", *streams, input, output, contract)

    async def _list(self, _: object, call: Call) -> object:
        services: dict[str, list[object]] = {}
        for name, method in self.methods.items():
            if name != REFLECTION:
                service, own_name = name.rsplit("/", 1)
                described = describe(own_name, method.shape, method.contract, method.is_idempotent)
                services.setdefault(service, []).append(described)
        return [{"name": name, "methods": methods} for name, methods in services.items()]
