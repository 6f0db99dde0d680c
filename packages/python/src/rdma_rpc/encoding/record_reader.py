"""Reads the record layout of the writer's type as a value of ours, which is equal or compatible."""

from __future__ import annotations

import struct
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timedelta
from typing import TypeAlias

import numpy as np

from ..errors import Data, shorten
from .extension_reader import bad_date
from .extensions import EPOCH
from .faults import PayloadError
from .generated import Source
from .schema_types import ARRAYS, LONG_SIZE, NUMBERS, SCALARS, Type
from .tensors import check_tensor, name_of
from .value_reader import ValueReader

# `text` is the head as Latin-1, so that a narrow string is a slice. The result is the value and where it ends.
Read: TypeAlias = Callable[[bytes, str, int, ValueReader], tuple[Data, int]]
_PARAMETERS = "head, text, at, reader"
_U32 = SCALARS["u32"]
# The peer chooses the type, and in one of nested structs a single byte could stand for 32 dicts.
_OBJECTS_A_BYTE = 4
_FREE_OBJECTS = 4096


def read_record(read: Read, head: bytes, reader: ValueReader) -> Data:
    reader.max_objects = min(reader.max_objects, _FREE_OBJECTS + _OBJECTS_A_BYTE * len(head))
    try:
        value, end = read(head, head.decode("latin-1"), 0, reader)
    except (IndexError, ValueError, struct.error):
        raise _malformed() from None
    if end != len(head):
        raise _malformed()
    return value


def _malformed() -> PayloadError:
    return PayloadError("its bytes do not fit its schema")


def compile_reader(theirs: Type, ours: Type | None, is_counted: bool = False) -> Read:
    """`ours` is None for a field that we lack. Each list, dict, union and optional struct has a function of its own."""
    source = Source(_PARAMETERS, _HELPERS)
    source.add("key = NO_KEY; place = ()")
    with source.block("try"):
        if is_counted and theirs.kind == "struct":
            source.add("reader.count({}, {})".format(*_cost(theirs)))
        if theirs.kind == "union":
            _add_union(source, theirs, ours)
        elif theirs.kind in ("list", "dict"):
            _add_loop(source, theirs, ours)
        else:
            source.add(f"return {_add_value(source, theirs, ours, ())}, at")
    source.add("except PayloadError as error: raise error.within(*(() if key is NO_KEY else (key,)), *place) from None")
    return source.compile()


def _cost(type: Type) -> tuple[int, int]:
    """The values and objects that are made for each value of this type, besides those that count themselves."""
    if type.kind != "struct":
        return 1, 0
    costs = [_cost(part) for part in type.parts]
    return 1 + sum(values for values, _ in costs), 1 + sum(objects for _, objects in costs)


def _add_size(source: Source) -> None:
    source.add("size = head[at]; at += 1", f"if size == {LONG_SIZE}: (size,) = unpack_u32(head, at); at += 4")


def _add_union(source: Source, theirs: Type, ours: Type | None) -> None:
    known = ours.members if ours else {}
    cases = source.constant([compile_reader(part, known.get(name), True) for name, part in theirs.members.items()])
    case = _add_case(source, theirs, ours, "pass")
    source.add("reader.count(2, 1)", "place = ('value',)", f"value, at = {cases}[size]({_PARAMETERS})")
    source.add(f"return {{'case': {case}, 'value': value}}, at")


def _add_case(source: Source, theirs: Type, ours: Type | None, place: str) -> str:
    case = source.variable()
    _add_size(source)
    source.add(f"{case} = {source.constant(theirs.names)}[size]")
    if ours and (unknown := set(theirs.names) - set(ours.names)):
        source.add(f"if {case} in {source.constant(unknown)}: {place}; raise unknown_case({case})")
    return case


def _add_loop(source: Source, theirs: Type, ours: Type | None) -> None:
    item, our_item = theirs.parts[0], ours and ours.parts[0]
    values, objects = _cost(item)
    _add_size(source)
    source.add("if size > len(head) - at: raise IndexError", f"reader.count(size * {values}, size * {objects} + 1)")
    if theirs.kind == "dict":
        source.add("items = {}")
        with source.block("for _ in range(size)"):
            source.add(f"key = {_add_value(source, Type('string'), None, ())}")
            source.add(f"items[key] = {_add_value(source, item, our_item, ())}")
    elif item.kind in NUMBERS and our_item in (item, None):
        source.add(
            f"items = frombuffer(head, {source.constant(np.dtype(SCALARS[item.kind].format))}, size, at).tolist()"
        )
        source.add(f"at += size * {SCALARS[item.kind].size}")
    else:
        source.add("items = []")
        with source.block("for key in range(size)"):
            source.add(f"items.append({_add_value(source, item, our_item, ())})")
    source.add("return items, at")


def _add_value(source: Source, theirs: Type, ours: Type | None, path: tuple[str, ...]) -> str:
    """Adds the lines that read a value, and returns the variable that then holds it."""
    kind, value, place = theirs.kind, source.variable(), f"place = {source.constant(path)}"
    if kind == "struct":
        known = ours.members if ours else {}
        fields = {name: _add_value(source, it, known.get(name), (*path, name)) for name, it in theirs.members.items()}
        members = (f"{source.constant(name)}: {fields.get(name)}" for name in known)
        source.add(f"{value} = {{{', '.join(members)}}}", *([] if fields else ["at += 1"]))
    elif kind == "optional":
        part, our_part = theirs.parts[0], ours and ours.parts[0]
        source.add(f"{value} = None; at += 1")
        with source.block("if head[at - 1]"):
            if part.kind == "struct":
                source.add(
                    place, f"{value}, at = {source.constant(compile_reader(part, our_part, True))}({_PARAMETERS})"
                )
            else:
                source.add(f"{value} = {_add_value(source, part, our_part, path)}")
    elif kind == "string":
        _add_size(source)
        source.add(f"if size & 1: {value}, at = read_wide(head, at, size)")
        source.add(f"else: {value} = text[at : (at := at + (size >> 1))]")
    elif kind in SCALARS:
        layout = SCALARS[kind]
        source.add(f"({value},) = {source.constant(layout.unpack_from)}(head, at); at += {layout.size}")
        if ours and (kind == "date" or ours.kind != kind):
            source.add(place, f"{value} = convert({value}, {source.constant(ours.kind)})")
    elif kind == "enum":
        return _add_case(source, theirs, ours, place)
    elif kind in ("list", "dict", "union"):
        source.add(place, f"{value}, at = {source.constant(compile_reader(theirs, ours))}({_PARAMETERS})")
    else:
        source.add(place, f"{value}, at = read_embedded(head, at, reader, {source.constant(ours)})")
    return value


def _read_wide(head: bytes, at: int, size: int) -> tuple[str, int]:
    start = at + at % 2
    end = start + size - 1
    return head[start:end].decode("utf-16-le", "surrogatepass"), end


def _read_embedded(head: bytes, at: int, reader: ValueReader, type: Type | None) -> tuple[Data, int]:
    start = at + _U32.size
    end = start + _U32.unpack_from(head, at)[0]
    if end > len(head):
        raise _malformed()
    if type is None:
        return None, end
    value = reader.read(head[start:end])
    kind = type.kind
    if kind == "bytes" and isinstance(value, bytes):
        return value, end
    dtype = np.dtype("u1") if kind in ("bytes", "span") else ARRAYS.get(kind)
    if kind == "tensor" and isinstance(value, np.ndarray):
        check_tensor(name_of(value.dtype), value.shape, type.element, type.dims)
    elif kind == "tensor" or (
        dtype is not None and not (isinstance(value, np.ndarray) and value.dtype == dtype and value.ndim == 1)
    ):
        raise _malformed()
    return value.tobytes() if kind == "bytes" else value, end


def _convert(number: float, kind: str) -> float | datetime:
    with suppress(struct.error, OverflowError, ValueError):
        if kind == "date":
            return EPOCH + timedelta(milliseconds=number)
        if kind[0] == "f" or number == int(number):
            layout = SCALARS[kind]
            converted: float = layout.unpack(layout.pack(number if kind[0] == "f" else int(number)))[0]
            return converted
    raise bad_date() if kind == "date" else PayloadError(f"{number} does not fit {kind}")


_HELPERS: dict[str, object] = {
    "NO_KEY": object(),
    "PayloadError": PayloadError,
    "convert": _convert,
    "frombuffer": np.frombuffer,
    "read_embedded": _read_embedded,
    "read_wide": _read_wide,
    "unknown_case": lambda case: PayloadError(f"its case {shorten(case)!r} is unknown here"),
    "unpack_u32": _U32.unpack_from,
}
