"""Reads the record layout of the writer's type as a value of ours, which is equal or compatible."""

from __future__ import annotations

import struct
from codecs import utf_16_le_decode
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import groupby
from typing import TypeAlias

import numpy as np

from ..errors import Data, shorten
from ..memory.region import Region
from .binary import Array
from .extension_reader import bad_date
from .extensions import EPOCH
from .faults import PayloadError
from .schema_types import ARRAYS, LONG_SIZE, NUMBERS, SCALARS, Type
from .tensors import check_tensor, name_of
from .value_reader import ValueReader

_U32 = SCALARS["u32"]
# The peer chooses the type, and in one of nested structs a single byte could stand for 32 dicts.
_OBJECTS_A_BYTE = 4
_FREE_OBJECTS = 4096


class RecordSource(ValueReader):
    def __init__(self, head: bytes, max_depth: int, attachments: Sequence[Array]) -> None:
        super().__init__(len(head), max_depth, attachments)
        self.max_objects = min(self.max_objects, _FREE_OBJECTS + _OBJECTS_A_BYTE * len(head))
        # A narrow string is then a slice.
        self.latin1 = head.decode("latin-1")


# Appends the value at an offset to a list, and returns where the value ends.
Read: TypeAlias = Callable[[bytes, int, list[Data], RecordSource], int]


def read_record(read: Read, head: bytes, max_depth: int, attachments: Sequence[Array]) -> Data:
    out: list[Data] = []
    try:
        end = read(head, 0, out, RecordSource(head, max_depth, attachments))
    except (IndexError, ValueError, struct.error):
        raise _malformed() from None
    if end != len(head):
        raise _malformed()
    return out[0]


def _malformed() -> PayloadError:
    return PayloadError("its bytes do not fit its schema")


def reader_of(theirs: Type, ours: Type | None) -> Read:
    """`ours` is None within a field that we lack."""
    if theirs.kind == "string":
        return _read_text
    if _is_plain(theirs, ours):
        return _scalars_reader([theirs])
    if theirs.kind in SCALARS:
        return _converting_reader(theirs, ours or theirs)
    return _FACTORIES.get(theirs.kind, _embedded_reader)(theirs, ours)


def _is_plain(theirs: Type, ours: Type | None) -> bool:
    """Whether it is a scalar that `struct` unpacks as we want it."""
    return theirs.kind in SCALARS and (ours is None or ours.kind == theirs.kind != "date")


def _struct_reader(theirs: Type, ours: Type | None) -> Read:
    names, known = theirs.names, ours.members if ours else {}
    our_names = ours.names if ours and ours.names != names else None
    steps: list[Read] = []
    fields = [(part, known.get(name)) for name, part in theirs.members.items()]
    for is_plain, group in groupby(fields, lambda field: _is_plain(*field)):
        run = list(group)
        steps += [_scalars_reader([part for part, _ in run])] if is_plain else [reader_of(*field) for field in run]

    def read(head: bytes, at: int, out: list[Data], source: RecordSource) -> int:
        source.count(len(names), 1)
        values: list[Data] = []
        try:
            for step in steps:
                at = step(head, at, values, source)
        except PayloadError as error:
            raise error.within(names[len(values)]) from None
        record = dict(zip(names, values))  # noqa: B905 - the keyword would double the cost of a small record
        out.append(record if our_names is None else {name: record.get(name) for name in our_names})
        return at if names else at + 1

    return read


def _list_reader(theirs: Type, ours: Type | None) -> Read:
    item, our_item = theirs.parts[0], ours and ours.parts[0]
    read_item = reader_of(item, our_item)
    dtype = np.dtype(SCALARS[item.kind].format) if item.kind in NUMBERS and _is_plain(item, our_item) else None

    def read(head: bytes, at: int, out: list[Data], source: RecordSource) -> int:
        count, at = _read_size(head, at)
        source.count(count, 1)
        if dtype is not None:
            out.append(np.frombuffer(head, dtype, count, at).tolist())
            return at + count * dtype.itemsize
        items: list[Data] = []
        try:
            for _ in range(count):
                at = read_item(head, at, items, source)
        except PayloadError as error:
            raise error.within(len(items)) from None
        out.append(items)
        return at

    return read


def _dict_reader(theirs: Type, ours: Type | None) -> Read:
    read_item = reader_of(theirs.parts[0], ours and ours.parts[0])

    def read(head: bytes, at: int, out: list[Data], source: RecordSource) -> int:
        count, at = _read_size(head, at)
        source.count(2 * count, 1)
        members: list[Data] = []
        try:
            for _ in range(count):
                at = read_item(head, _read_text(head, at, members, source), members, source)
        except PayloadError as error:
            raise error.within(members[-1]) from None
        out.append(dict(zip(members[::2], members[1::2], strict=True)))
        return at

    return read


def _optional_reader(theirs: Type, ours: Type | None) -> Read:
    read_item = reader_of(theirs.parts[0], ours and ours.parts[0])

    def read(head: bytes, at: int, out: list[Data], source: RecordSource) -> int:
        if head[at]:
            return read_item(head, at + 1, out, source)
        out.append(None)
        return at + 1

    return read


def _enum_reader(theirs: Type, ours: Type | None) -> Read:
    known = set((ours or theirs).names)

    def read(head: bytes, at: int, out: list[Data], source: RecordSource) -> int:
        index, at = _read_size(head, at)
        if (case := theirs.names[index]) not in known:
            raise PayloadError(f"its case {shorten(case)!r} is unknown here")
        out.append(case)
        return at

    return read


def _union_reader(theirs: Type, ours: Type | None) -> Read:
    read_case, known = _enum_reader(theirs, ours), ours.members if ours else {}
    cases = {name: reader_of(part, known.get(name)) for name, part in theirs.members.items()}

    def read(head: bytes, at: int, out: list[Data], source: RecordSource) -> int:
        source.count(2, 1)
        pair: list[Data] = []
        at = read_case(head, at, pair, source)
        try:
            at = cases[pair[0]](head, at, pair, source)
        except PayloadError as error:
            raise error.within("value") from None
        out.append({"case": pair[0], "value": pair[1]})
        return at

    return read


def _scalars_reader(types: list[Type]) -> Read:
    """Adjacent scalars are unpacked together."""
    layout = struct.Struct("<" + "".join(SCALARS[type.kind].format[1] for type in types))
    unpack, size = layout.unpack_from, layout.size

    def read(head: bytes, at: int, out: list[Data], source: RecordSource) -> int:
        out += unpack(head, at)
        return at + size

    return read


def _converting_reader(theirs: Type, ours: Type) -> Read:
    layout = SCALARS[theirs.kind]

    def read(head: bytes, at: int, out: list[Data], source: RecordSource) -> int:
        out.append(_convert(layout.unpack_from(head, at)[0], ours.kind))
        return at + layout.size

    return read


def _embedded_reader(theirs: Type, ours: Type | None) -> Read:
    def read(head: bytes, at: int, out: list[Data], source: RecordSource) -> int:
        start = at + _U32.size
        end = start + _U32.unpack_from(head, at)[0]
        if end > len(head):
            raise _malformed()
        out.append(ours and _check_embedded(ours, source.read(head[start:end])))
        return int(end)

    return read


_FACTORIES = {
    "struct": _struct_reader,
    "list": _list_reader,
    "dict": _dict_reader,
    "optional": _optional_reader,
    "enum": _enum_reader,
    "union": _union_reader,
}


def _read_size(head: bytes, at: int) -> tuple[int, int]:
    size = head[at]
    return (size, at + 1) if size < LONG_SIZE else (_U32.unpack_from(head, at + 1)[0], at + 1 + _U32.size)


def _read_text(head: bytes, at: int, out: list[Data], source: RecordSource) -> int:
    size = head[at]
    if size < LONG_SIZE:
        at += 1
    else:
        size, at = _read_size(head, at)
    if size & 1:
        at += at % 2
        end = at + size - 1
        out.append(utf_16_le_decode(head[at:end], "surrogatepass", True)[0])
    else:
        end = at + (size >> 1)
        out.append(source.latin1[at:end])
    return end


def _check_embedded(type: Type, value: Data) -> Data:
    kind = type.kind
    if kind == "bytes" and isinstance(value, bytes):
        return value
    if kind == "region" and not isinstance(value, Region):
        raise _malformed()
    dtype = np.dtype("u1") if kind in ("bytes", "span") else ARRAYS.get(kind)
    if kind == "tensor" and isinstance(value, np.ndarray):
        check_tensor(name_of(value.dtype), value.shape, type.element, type.dims)
    elif kind == "tensor" or (
        dtype is not None and not (isinstance(value, np.ndarray) and value.dtype == dtype and value.ndim == 1)
    ):
        raise _malformed()
    return value.tobytes() if kind == "bytes" else value


def _convert(number: float, kind: str) -> float | datetime:
    with suppress(struct.error, OverflowError, ValueError):
        if kind == "date":
            return EPOCH + timedelta(milliseconds=number)
        if kind[0] == "f" or number == int(number):
            layout = SCALARS[kind]
            converted: float = layout.unpack(layout.pack(number if kind[0] == "f" else int(number)))[0]
            return converted
    raise bad_date() if kind == "date" else PayloadError(f"{number} does not fit {kind}")
