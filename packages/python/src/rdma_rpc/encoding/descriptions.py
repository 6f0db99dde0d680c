"""Turns a schema's description into its type, and adapts a peer's type to ours."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..errors import shorten
from .faults import PayloadError
from .records import NUMBERS, SCALARS, Choice, Dict, Embedded, List, Optional, Scalar, Skipped, Struct, Text, Type
from .tensors import ELEMENT_TYPES, MAX_LENGTH, MAX_RANK

_MAX_TOKENS = 8192
_MAX_NAME_LENGTH = 255
_MAX_TEXT_LENGTH = 65_536
_MAX_DEPTH = 32
_WRAPPERS: dict[str, type[Type]] = {"list": List, "dict": Dict, "optional": Optional}
_NO_VALUE = Struct("struct")


def parse_description(tokens: object) -> Type:
    if not isinstance(tokens, list):
        raise _malformed("it is no list")
    lengths = [len(token) for token in tokens if isinstance(token, str)]
    if len(tokens) > _MAX_TOKENS or max(lengths, default=0) > _MAX_NAME_LENGTH or sum(lengths) > _MAX_TEXT_LENGTH:
        raise PayloadError(f"its description has over {_MAX_TOKENS:,} parts, or names that are too long")
    rest = iter(tokens)
    parsed = _parse(rest, _MAX_DEPTH)
    if list(rest):
        raise _malformed("more follows its type")
    return parsed


def _parse(tokens: Iterator[object], levels: int) -> Type:
    kind = _text(tokens)
    if levels == 0 and kind in (*_WRAPPERS, "struct", "union"):
        raise PayloadError(f"its description nests more than {_MAX_DEPTH} deep")
    if kind in _WRAPPERS:
        return _WRAPPERS[kind](kind, {"": _parse(tokens, levels - 1)})
    if kind in ("struct", "union", "enum"):
        count = _integer(tokens, 0 if kind == "struct" else 1, _MAX_TOKENS, "a number of fields or cases")
        members = {_text(tokens): _NO_VALUE if kind == "enum" else _parse(tokens, levels - 1) for _ in range(count)}
        if len(members) < count:
            raise PayloadError("its description has a name twice")
        if kind == "union":
            members = {name: Struct("struct", {"value": member}) for name, member in members.items()}
        return Struct(kind, members) if kind == "struct" else Choice(kind, members)
    if kind == "tensor":
        if not isinstance(element := next(tokens, None), str) or element not in ("any", *ELEMENT_TYPES):
            raise _malformed(f"{shorten(repr(element))} is no type of a tensor. Use one of {', '.join(ELEMENT_TYPES)}")
        rank = _integer(tokens, -1, MAX_RANK, "a tensor's rank")
        dims = [_integer(tokens, -1, MAX_LENGTH, "a tensor's length") for _ in range(rank)]
        return Embedded(kind, options=(element, None if rank < 0 else dims))
    return Text(kind) if kind == "string" else Scalar(kind) if kind in SCALARS else Embedded(kind)


def _integer(tokens: Iterator[object], least: int, most: int, what: str) -> int:
    token = next(tokens, None)
    if type(token) is not int or not least <= token <= most:
        raise _malformed(f"{what} must be an integer of {max(least, 0)} to {most:,}")
    return token


def _text(tokens: Iterator[object]) -> str:
    token = next(tokens, None)
    if not isinstance(token, str):
        raise _malformed("a name must be a string")
    return token


def _malformed(why: str) -> PayloadError:
    return PayloadError(f"its description is malformed: {why}")


def adapt(theirs: Type, ours: Type) -> Type:
    """The type that reads a peer's values as ours, if the two are compatible."""
    if theirs.kind != ours.kind and not _widens(theirs.kind, ours.kind) and not _widens(ours.kind, theirs.kind):
        raise _incompatible(theirs, ours)
    members = {}
    for name, member in {**theirs.members, **ours.members}.items():
        their_member, our_member = theirs.members.get(name), ours.members.get(name)
        try:
            if ours.kind == "struct" and not (their_member and our_member) and member.kind != "optional":
                raise _incompatible(their_member, our_member)
            if their_member:
                members[name] = adapt(their_member, our_member) if our_member else _skipping(their_member)
        except PayloadError as error:
            raise error.within(name) if name else error from None
    differs = theirs.kind != ours.kind or list(theirs.members) != list(ours.members)
    return replace(theirs, members=members, options=ours.options, ours=ours if differs else None)


def _skipping(type: Type) -> Type:
    """A date or an embedded value that is dropped need not be one that Python can read."""
    if isinstance(type, Embedded):
        return Skipped(type.kind)
    if not type.members:
        return Scalar("f64") if type.kind == "date" else type
    return replace(type, members={name: _skipping(member) for name, member in type.members.items()})


def _widens(narrow: str, wide: str) -> bool:
    """numpy counts an integer of 64 bits as safe in an f64, which it is not."""
    return {narrow, wide} <= NUMBERS.keys() and "64" not in narrow and np.can_cast(NUMBERS[narrow], NUMBERS[wide])


def _incompatible(theirs: Type | None, ours: Type | None) -> PayloadError:
    kinds = [shorten(it.kind, 40) if it else "missing" for it in (theirs, ours)]
    remedy = "Only an optional field may be added or removed, and only a number may change, to a wider one"
    return PayloadError(f"it is {kinds[1]} in Python, but {kinds[0]} for its peer. {remedy}")
