"""What a method is: as its handler declares it, as a caller binds it, and as reflection lists it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeAlias

from ..encoding.faults import PayloadError
from ..encoding.payloads import BY_ID, VALUE, Payload, Streamed
from ..encoding.schemas import Adapted, Schema
from ..errors import Data, RpcError, invalid, shorten

REFLECTION = "rdma-rpc.reflection/list"
_NAME = re.compile(".{1,256}/[^/]{1,256}", re.DOTALL)

Declared: TypeAlias = Payload | Streamed | None

# By whether the input and the output are streamed.
SHAPES = {
    (False, False): "unary",
    (False, True): "server-stream",
    (True, False): "client-stream",
    (True, True): "two-way-stream",
}
STREAMED_INPUT = ("client-stream", "two-way-stream")
STREAMED_OUTPUT = ("server-stream", "two-way-stream")


@dataclass(frozen=True, slots=True)
class Contract:
    """What is None is left to the other end."""

    input: Payload | None = None
    output: Payload | None = None
    streams_input: bool | None = None
    errors: Mapping[str, Payload] = field(default_factory=dict)
    streams_output: bool = False


def check_name(name: object) -> None:
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise invalid(f"{name!r} is no name of a method. Write service/method, with up to 256 characters for each.")


def declare(name: str, input: Declared, output: Declared, errors: Mapping[str, Payload] | None) -> Contract:
    check_name(name)
    items = [payload.item if isinstance(payload, Streamed) else payload for payload in (input, output)]
    for payload in [*filter(None, items), *(errors or {}).values()]:
        if not isinstance(payload, Payload):
            raise invalid(f"A payload of {name} is {payload!r}. Use value(), bytes_(), struct() or codec().")
    streams_input = None if input is None else isinstance(input, Streamed)
    return Contract(items[0], items[1], streams_input, dict(errors or {}), isinstance(output, Streamed))


def describe(name: str, shape: str, contract: Contract, is_idempotent: bool, with_files: bool) -> dict[str, object]:
    def payload(declared: Payload | None) -> dict[str, object]:
        used = declared or VALUE
        details = {"schema": used.description, "protobufFiles": list(used.protobuf_files) if with_files else None}
        return {"encoding": used.id, **{key: detail for key, detail in details.items() if detail}}

    return {
        "name": name,
        "shape": shape,
        "idempotent": is_idempotent,
        "input": payload(contract.input),
        **({} if shape == "oneway" else {"output": payload(contract.output)}),
        "errors": [{"reason": reason, "data": payload(data)} for reason, data in contract.errors.items()],
    }


def agree(encoding: str, description: object, declared: Payload | None, what: str) -> Payload:
    """The payload by which this end reads what the peer writes in `encoding`, and writes its own."""
    if declared is not None and declared.id == encoding:
        return declared
    if declared is None and encoding in BY_ID:
        return BY_ID[encoding]
    if description is None or not isinstance(declared, Schema | None):
        here = "not declared" if declared is None else declared.id
        remedy = " Declare it with codec(), or use protobuf_service()." if encoding.startswith("codec:") else ""
        problem = f"{what} is {here} in Python, but {shorten(encoding)} for its peer."
        raise RpcError("FAILED_PRECONDITION", problem + remedy)
    try:
        theirs = Schema(description)
        return Adapted(theirs, declared) if isinstance(declared, Schema) else theirs
    except PayloadError as error:
        raise error.as_rpc_error("FAILED_PRECONDITION", f"{what} cannot be used") from None


def contract_of(method: Data, name: str) -> Contract:
    """From a peer's reflection. An error whose data cannot be read arrives without it."""
    errors = {}
    for error in method["errors"]:
        with suppress(RpcError):
            errors[error["reason"]] = _reflected(error["data"], "An error")
    input = _reflected(method["input"], f"The input of {name}")
    output = _reflected(method["output"], f"The output of {name}") if "output" in method else None
    return Contract(input, output, method["shape"] in STREAMED_INPUT, errors)


def _reflected(payload: Data, what: str) -> Payload:
    return agree(str(payload["encoding"]), payload.get("schema"), None, what)
