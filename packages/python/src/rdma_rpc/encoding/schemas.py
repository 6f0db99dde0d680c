"""struct() and its kin, as payloads."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from struct import error as struct_error
from typing import TypeAlias

from ..errors import Data, invalid
from .binary import Body, outgoing
from .descriptions import adapt, parse_description
from .faults import PayloadError
from .payloads import BYTES, VALUE, Payload
from .records import ARRAYS, SCALARS, Sink, Source

# A name such as "u32" or "f32[]", value(), bytes_(), or what any function below returns.
Field: TypeAlias = str | Payload

_NAMES = (*SCALARS, "string", "bytes", *ARRAYS, "span", "region")


class Schema(Payload):
    def __init__(self, tokens: Data) -> None:
        """Raises PayloadError."""
        self._type = self._read_type = parse_description(tokens)
        self.description = tokens
        text = json.dumps(self.description, ensure_ascii=False, separators=(",", ":"))
        self.id = f"schema:{hashlib.sha256(text.encode(errors='backslashreplace')).hexdigest()[:16]}"

    def encode(self, value: object, max_depth: int) -> bytes:
        sink = Sink(max_depth)
        self._type.write(value, sink)
        return outgoing(bytes(sink.head), sink.attachments)

    def decode(self, body: Body, max_depth: int) -> Data:
        source = Source(body, max_depth)
        try:
            value = self._read_type.read(source)
            if source.at == len(body):
                return value
        except (IndexError, ValueError, struct_error):
            pass
        raise PayloadError("its bytes do not fit its schema")


class Adapted(Schema):
    """Writes our schema, and reads the peer's as ours."""

    def __init__(self, theirs: Schema, ours: Schema) -> None:
        """Raises PayloadError unless the two are compatible."""
        self.id, self.description, self._type = ours.id, ours.description, ours._type
        self._read_type = adapt(theirs._type, self._type)


def struct(fields: Mapping[str, Field]) -> Payload:
    """A dict with these keys. Others are left out."""
    return _named("struct", fields)


def list_of(item: Field) -> Payload:
    return _declare("list", *_tokens_of(item))


def dict_of(item: Field) -> Payload:
    """A dict with any keys of the type str."""
    return _declare("dict", *_tokens_of(item))


def optional(item: Field) -> Payload:
    """The item, or None. A sender may leave such a field out."""
    return _declare("optional", *_tokens_of(item))


def one_of(*cases: str | Mapping[str, Field]) -> Payload:
    """One of several strings. Given a dict of types, a tagged union: {"case": name, "value": value}."""
    if len(cases) == 1 and isinstance(cases[0], Mapping):
        return _named("union", cases[0])
    return _declare("enum", len(cases), *cases)


def tensor(type: str | None = None, dims: Sequence[int | None] | None = None) -> Payload:
    """A numpy array of this element type and shape. None is any type, any rank or any length.

    A sender may also pass a DLPack tensor, such as torch's.
    """
    element = "any" if type is None else type
    if dims is None:
        return _declare("tensor", element, -1)
    if not isinstance(dims, list | tuple) or -1 in dims:
        raise invalid(f"The dims of a tensor are a list of lengths, or None for any, but not {dims!r}.")
    return _declare("tensor", element, len(dims), *(-1 if length is None else length for length in dims))


def _named(kind: str, members: Mapping[str, Field]) -> Payload:
    if not isinstance(members, Mapping):
        raise invalid(f"A {kind} takes a dict of a type for each name.")
    tokens = [token for name, field in members.items() for token in (name, *_tokens_of(field))]
    return _declare(kind, len(members), *tokens)


def _tokens_of(field: Field) -> list[str | int]:
    if isinstance(field, Payload) and field.description is not None:
        return field.description
    if field is VALUE or field is BYTES:
        return ["value" if field is VALUE else "bytes"]
    if not isinstance(field, str) or field not in _NAMES:
        raise invalid(f"{field!r} is no type. Use value(), struct() and its kin, or one of {', '.join(_NAMES)}.")
    return [field]


def _declare(*tokens: object) -> Payload:
    try:
        return Schema(list(tokens))
    except PayloadError as error:
        raise error.as_rpc_error("INVALID_ARGUMENT", "Cannot use this schema") from None
