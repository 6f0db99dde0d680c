"""The types of struct() and its kin, their descriptions, and which of them are compatible."""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..errors import shorten
from .faults import PayloadError
from .tensors import ELEMENT_TYPES, MAX_LENGTH, MAX_RANK

SCALARS = {
    name: struct.Struct(f"<{code}")
    for name, code in zip(
        ["bool", "u8", "u16", "u32", "u64", "i8", "i16", "i32", "i64", "f32", "f64", "date"],
        "?BHIQbhiqfdd",
        strict=True,
    )
}
ARRAYS: dict[str, np.dtype[np.generic]] = {
    "u8clamped[]": np.dtype("u1"),
    "f16[]": np.dtype("f2"),
    **{f"{name}[]": np.dtype(layout.format) for name, layout in SCALARS.items() if name not in ("bool", "u8", "date")},
}
WRAPPERS = ("list", "dict", "optional")
NAMED = ("struct", "enum", "union")
LONG_SIZE = 255

_MAX_TOKENS = 8192
_MAX_NAME_LENGTH = 255
_MAX_TEXT_LENGTH = 65_536
_MAX_DEPTH = 32
# The integers that each number holds without a gap.
NUMBERS = {
    **{f"u{bits}": (0, 2**bits - 1) for bits in (8, 16, 32, 64)},
    **{f"i{bits}": (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 32, 64)},
    "f32": (-(2**24), 2**24),
    "f64": (-(2**53), 2**53),
}


class Type(NamedTuple):
    kind: str
    names: tuple[str, ...] = ()
    """Of fields or cases."""
    parts: tuple[Type, ...] = ()
    """What it holds: one type for each name, except in an enum, or else the one item."""
    element: str | None = None
    dims: tuple[int | None, ...] | None = None
    """Of a tensor. None is any."""

    @property
    def members(self) -> dict[str, Type]:
        return dict(zip(self.names, self.parts, strict=False))


def parse_description(tokens: object) -> Type:
    if not isinstance(tokens, list):
        raise _malformed()
    lengths = [len(token) for token in tokens if isinstance(token, str)]
    if len(tokens) > _MAX_TOKENS or max(lengths, default=0) > _MAX_NAME_LENGTH or sum(lengths) > _MAX_TEXT_LENGTH:
        raise PayloadError(f"its description has over {_MAX_TOKENS:,} parts, or names that are too long")
    rest = iter(tokens)
    parsed = _parse(rest, _MAX_DEPTH)
    if list(rest):
        raise _malformed()
    return parsed


def _parse(tokens: Iterator[object], levels: int) -> Type:
    kind = _text(tokens)
    if levels == 0 and kind in (*WRAPPERS, "struct", "union"):
        raise PayloadError(f"its description nests more than {_MAX_DEPTH} deep")
    if kind in WRAPPERS:
        return Type(kind, (), (_parse(tokens, levels - 1),))
    if kind == "tensor":
        return _parse_tensor(tokens)
    if kind not in NAMED:
        return Type(kind)
    count = next(tokens, None)
    if type(count) is not int or count < (kind != "struct"):
        raise _malformed()
    names, parts = [], []
    for _ in range(count):
        names.append(_text(tokens))
        if kind != "enum":
            parts.append(_parse(tokens, levels - 1))
    if len(set(names)) < count:
        raise PayloadError("its description has a name twice")
    return Type(kind, tuple(names), tuple(parts))


def _parse_tensor(tokens: Iterator[object]) -> Type:
    element, rank = _text(tokens), _length(tokens, MAX_RANK)
    if element != "any" and element not in ELEMENT_TYPES:
        raise _malformed()
    dims = None if rank is None else tuple(_length(tokens, MAX_LENGTH) for _ in range(rank))
    return Type("tensor", element=None if element == "any" else element, dims=dims)


def _length(tokens: Iterator[object], most: int) -> int | None:
    token = next(tokens, None)
    if type(token) is not int or not -1 <= token <= most:
        raise _malformed()
    return None if token == -1 else token


def _text(tokens: Iterator[object]) -> str:
    token = next(tokens, None)
    if not isinstance(token, str):
        raise _malformed()
    return token


def _malformed() -> PayloadError:
    return PayloadError("its description is malformed")


def check_compatible(theirs: Type | None, ours: Type | None) -> None:
    """None is a field that one of them lacks."""
    if theirs is not None and ours is not None and theirs.kind == ours.kind:
        if ours.kind in WRAPPERS:
            check_compatible(theirs.parts[0], ours.parts[0])
        their_members, our_members = theirs.members, ours.members
        for name in {**their_members, **our_members}:
            if ours.kind == "struct" or (name in their_members and name in our_members):
                try:
                    check_compatible(their_members.get(name), our_members.get(name))
                except PayloadError as error:
                    error.within(name)
                    raise
        return
    kinds = [shorten(it.kind, 40) if it else "missing" for it in (theirs, ours)]
    if sorted(kinds) != ["missing", "optional"] and not _widens(*kinds) and not _widens(*reversed(kinds)):
        remedy = "Only an optional field may be added or removed, and only a number may change, to a wider one"
        raise PayloadError(f"it is {kinds[1]} in Python, but {kinds[0]} for its peer. {remedy}")


def _widens(narrow: str, wide: str) -> bool:
    if narrow not in NUMBERS or wide not in NUMBERS or (narrow[0] == "f" and wide[0] != "f"):
        return False
    return NUMBERS[wide][0] <= NUMBERS[narrow][0] and NUMBERS[narrow][1] <= NUMBERS[wide][1]
