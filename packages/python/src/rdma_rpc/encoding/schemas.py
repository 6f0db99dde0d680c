"""struct() and its kin, as payloads."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import TypeAlias

from ..errors import Data, invalid
from .binary import Body
from .faults import PayloadError
from .flat_layout import FlatLayout, is_flat
from .payloads import BYTES, VALUE, Payload
from .record_layout import RecordLayout
from .schema_types import ARRAYS, SCALARS, Type, adapt, check_compatible, parse_description

# A name such as "u32" or "f32[]", value(), bytes_(), or what any function below returns.
Field: TypeAlias = str | Payload

_NAMES = (*SCALARS, "string", "bytes", *ARRAYS, "span")


class Schema(Payload):
    def __init__(self, tokens: object) -> None:
        """Raises PayloadError."""
        self.type = type = parse_description(tokens)
        self.description = list(type.tokens())
        self._fields = [(name, part.kind) for name, part in type.members.items()] if is_flat(type) else None
        self._layout: RecordLayout | FlatLayout = RecordLayout(type) if self._fields is None else FlatLayout(type)
        text = json.dumps(
            self.description if self._fields is None else self._fields, ensure_ascii=False, separators=(",", ":")
        )
        digest = hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:16]
        self.id = f"schema:{digest}" if self._fields is None else f"struct:{digest}"

    def encode(self, value: object, max_depth: int) -> bytes:
        return self._layout.write(value, max_depth)

    def decode(self, body: Body, max_depth: int) -> Data:
        return self._layout.read(body, max_depth)

    def describe(self) -> dict[str, object]:
        if self._fields is None:
            return {"encoding": self.id, "schema": self.description}
        return {"encoding": self.id, "fields": [{"name": name, "type": kind} for name, kind in self._fields]}


class Adapted(Schema):
    """Writes our schema, and reads the peer's as ours."""

    def __init__(self, theirs: Schema, ours: Schema) -> None:
        """Raises PayloadError unless the two are compatible."""
        check_compatible(theirs.type, ours.type)
        super().__init__(ours.description)
        self._theirs = theirs

    def decode(self, body: Body, max_depth: int) -> Data:
        return adapt(self._theirs.decode(body, max_depth), self._theirs.type, self.type)


def struct(fields: Mapping[str, Field]) -> Payload:
    """A dict with these keys. Others are left out."""
    return _named("struct", fields)


def list_of(item: Field) -> Payload:
    return _declare(Type("list", (), (_type_of(item),)))


def dict_of(item: Field) -> Payload:
    """A dict with any keys of the type str."""
    return _declare(Type("dict", (), (_type_of(item),)))


def optional(item: Field) -> Payload:
    """The item, or None. A sender may leave such a field out."""
    return _declare(Type("optional", (), (_type_of(item),)))


def one_of(*cases: str | Mapping[str, Field]) -> Payload:
    """One of several strings. Given a dict of types, a tagged union: {"case": name, "value": value}."""
    if len(cases) == 1 and isinstance(cases[0], Mapping):
        return _named("union", cases[0])
    if not cases or not all(isinstance(case, str) for case in cases):
        raise invalid("one_of() takes names, or one dict of a type for each name.")
    return _declare(Type("enum", tuple(map(str, cases))))


def _named(kind: str, members: Mapping[str, Field]) -> Payload:
    if not isinstance(members, Mapping):
        raise invalid(f"A {kind} takes a dict of a type for each name.")
    return _declare(Type(kind, tuple(members), tuple(map(_type_of, members.values()))))


def _type_of(field: Field) -> Type:
    if isinstance(field, Schema):
        return field.type
    if field is VALUE or field is BYTES:
        return Type("value" if field is VALUE else "bytes")
    if not isinstance(field, str) or field not in _NAMES:
        raise invalid(f"{field!r} is no type. Use value(), struct() and its kin, or one of {', '.join(_NAMES)}.")
    return Type(field)


def _declare(type: Type) -> Payload:
    try:
        return Schema(list(type.tokens()))
    except PayloadError as error:
        raise error.as_rpc_error("INVALID_ARGUMENT", "Cannot use this schema") from None
