"""struct() and its kin, as payloads."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TypeAlias

from ..errors import Data, invalid
from .binary import Body, attachments_of, outgoing
from .faults import PayloadError
from .payloads import BYTES, VALUE, Payload
from .record_reader import Read, read_record, reader_of
from .record_writer import RecordSink, Write, writer_of
from .schema_types import ARRAYS, SCALARS, check_compatible, parse_description
from .tensors import ELEMENT_TYPES, MAX_LENGTH, MAX_RANK

# A name such as "u32" or "f32[]", value(), bytes_(), or what any function below returns.
Field: TypeAlias = str | Payload

_NAMES = (*SCALARS, "string", "bytes", *ARRAYS, "span", "region")


class Schema(Payload):
    """Its writer and reader are built on first use, since most schemas that reflection lists are never called."""

    description: list[str | int]

    def __init__(self, tokens: Data) -> None:
        """Raises PayloadError."""
        self.type = self._written_type = parse_description(tokens)
        self.description = tokens
        text = json.dumps(self.description, ensure_ascii=False, separators=(",", ":"))
        self.id = f"schema:{hashlib.sha256(text.encode(errors='backslashreplace')).hexdigest()[:16]}"

    @cached_property
    def _write(self) -> Write:
        return writer_of(self.type)

    @cached_property
    def _read(self) -> Read:
        return reader_of(self._written_type, self.type)

    def encode(self, value: object, max_depth: int) -> bytes:
        head, sink = bytearray(), RecordSink(max_depth)
        self._write(value, head, sink)
        return outgoing(bytes(head), sink.attachments)

    def decode(self, body: Body, max_depth: int) -> Data:
        return read_record(self._read, bytes(body), max_depth, attachments_of(body))


class Adapted(Schema):
    """Writes our schema, and reads the peer's as ours."""

    def __init__(self, theirs: Schema, ours: Schema) -> None:
        """Raises PayloadError unless the two are compatible."""
        check_compatible(theirs.type, ours.type)
        super().__init__(ours.description)
        self._written_type = theirs.type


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
    if not cases or not all(isinstance(case, str) for case in cases):
        raise invalid("one_of() takes names, or one dict of a type for each name.")
    return _declare("enum", len(cases), *map(str, cases))


def tensor(type: str | None = None, dims: Sequence[int | None] | None = None) -> Payload:
    """A numpy array of this element type and shape. None is any type, any rank or any length.

    A sender may also pass a DLPack tensor, such as torch's.
    """
    if type is not None and not (isinstance(type, str) and type in ELEMENT_TYPES):
        raise invalid(f"{type!r} is no type of a tensor. Use one of the names {', '.join(ELEMENT_TYPES)}.")
    if dims is not None and not (isinstance(dims, list | tuple) and len(dims) <= MAX_RANK and all(map(_is_dim, dims))):
        raise invalid(
            f"The dims of a tensor are a list of up to {MAX_RANK} lengths, or None for any, but not {dims!r}."
        )
    shape = [-1] if dims is None else [len(dims), *(-1 if length is None else length for length in dims)]
    return _declare("tensor", type or "any", *shape)


def _is_dim(length: object) -> bool:
    return length is None or (type(length) is int and 0 <= length <= MAX_LENGTH)


def _named(kind: str, members: Mapping[str, Field]) -> Payload:
    if not isinstance(members, Mapping):
        raise invalid(f"A {kind} takes a dict of a type for each name.")
    tokens = [token for name, field in members.items() for token in (name, *_tokens_of(field))]
    return _declare(kind, len(members), *tokens)


def _tokens_of(field: Field) -> list[str | int]:
    if isinstance(field, Schema):
        return field.description
    if field is VALUE or field is BYTES:
        return ["value" if field is VALUE else "bytes"]
    if not isinstance(field, str) or field not in _NAMES:
        raise invalid(f"{field!r} is no type. Use value(), struct() and its kin, or one of {', '.join(_NAMES)}.")
    return [field]


def _declare(*tokens: str | int) -> Payload:
    try:
        return Schema(list(tokens))
    except PayloadError as error:
        raise error.as_rpc_error("INVALID_ARGUMENT", "Cannot use this schema") from None
