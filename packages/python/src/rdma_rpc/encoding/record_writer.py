"""Writes the record layout. The generated code takes the commonest exact types, and hands the rest to helpers."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from typing import TypeAlias

import numpy as np

from ..errors import Data
from . import extensions as ext
from .binary import Attachment, bytes_of
from .faults import PayloadError, misfit
from .generated import Source
from .payloads import NOTHING
from .schema_types import ARRAYS, LONG_SIZE, NUMBERS, SCALARS, Type
from .tensors import check_tensor, open_tensor
from .value_writer import Attachments, Binary, milliseconds_of, write_value

Write: TypeAlias = Callable[[object, bytearray, int, Attachments], None]
_PARAMETERS = "value, out, max_depth, attachments"
_U32 = SCALARS["u32"]


def compile_writer(type: Type) -> Write:
    """Each list, dict and union has a function of its own, since Python limits how deep loops may nest."""
    source = Source(_PARAMETERS, _HELPERS)
    source.add("keys = place = ()")
    with source.block("try"):
        if type.kind == "union":
            cases = source.constant([compile_writer(part) for part in type.parts])
            source.add(
                "value = check_record(value)", f"index = write_case(out, {_cases(source, type)}, value.get('case'))"
            )
            source.add(
                "place = ('value',)", f"{cases}[index](value.get('value', NOTHING), out, max_depth, attachments)"
            )
        elif type.kind in ("list", "dict"):
            _add_loop(source, type)
        else:
            _add_value(source, type, "value", ())
    source.add("except PayloadError as error: raise error.within(*keys, *place) from None")
    return source.compile()


def _add_loop(source: Source, type: Type) -> None:
    (item,) = type.parts
    if type.kind == "dict":
        source.add("value = check_record(value)")
    else:
        source.add("if type(value) is not list: value = check_list(value)")
    source.add("write_size(out, len(value))")
    if type.kind == "list" and item.kind in NUMBERS:
        source.add(f"if write_numbers(out, {source.constant(item.kind)}, value): return")
    with source.block(f"for key, item in {'value.items()' if type.kind == 'dict' else 'enumerate(value)'}"):
        source.add("keys = (key,)")
        if type.kind == "dict":
            _add_value(source, Type("string"), "key", ())
        _add_value(source, item, "item", ())


def _add_value(source: Source, type: Type, value: str, path: tuple[str, ...]) -> None:
    kind, place = type.kind, f"place = {source.constant(path)}"
    if kind == "optional":
        source.add(f"if {value} is None or {value} is NOTHING: out.append(0)")
        with source.block("else"):
            source.add("out.append(1)")
            _add_value(source, type.parts[0], value, path)
    elif kind == "struct":
        source.add(f"if type({value}) is not dict: {place}; {value} = check_record({value})")
        for name, part in type.members.items():
            field = source.variable()
            source.add(f"{field} = {value}.get({source.constant(name)}, NOTHING)")
            _add_value(source, part, field, (*path, name))
        if not type.names:
            source.add("out.append(0)")
    elif kind == "string":
        source.add(
            f"if type({value}) is str and (size := 2 * len({value})) < {LONG_SIZE} and {value}.isascii():"
            f" out.append(size); out += {value}.encode()",
            f"else: {place}; write_text(out, {value})",
        )
    elif kind in SCALARS:
        source.add(
            f"if {_fits(kind, value)}: out += {source.constant(SCALARS[kind].pack)}({value})",
            f"else: {place}; out += pack_scalar({source.constant(kind)}, {value})",
        )
    elif kind == "enum":
        source.add(place, f"write_case(out, {_cases(source, type)}, {value})")
    elif kind in ("list", "dict", "union"):
        source.add(place, f"{source.constant(compile_writer(type))}({value}, out, max_depth, attachments)")
    else:
        source.add(place, f"write_embedded(out, {source.constant(type)}, {value}, max_depth, attachments)")


def _fits(kind: str, value: str) -> str:
    """A test that is true only of values that the scalar's layout packs as they are."""
    if kind in ("bool", "f64", "date"):
        return {"bool": f"type({value}) is bool", "f64": f"type({value}) is float", "date": "False"}[kind]
    if kind == "f32":
        return f"type({value}) is float and -1e38 < {value} < 1e38"
    least, most = NUMBERS[kind]
    return f"type({value}) is int and {least} <= {value} <= {most}"


def _cases(source: Source, type: Type) -> str:
    return source.constant({name: index for index, name in enumerate(type.names)})


def _refuse(value: object, expected: str) -> PayloadError:
    return PayloadError("it is missing") if value is NOTHING else misfit(value, expected)


def _check_record(value: object) -> Mapping[Data, object]:
    if not isinstance(value, Mapping):
        raise _refuse(value, "a dict")
    return value


def _check_list(value: object) -> Sequence[object]:
    if isinstance(value, np.ndarray) and value.ndim > 0:
        items: list[object] = value.tolist() if value.ndim == 1 and value.dtype.kind in "biuf" else list(value)
        return items
    if not isinstance(value, list | tuple):
        raise _refuse(value, "a list")
    return value


def _write_size(out: bytearray, size: int) -> None:
    if size < LONG_SIZE:
        out.append(size)
    else:
        out.append(LONG_SIZE)
        out += _U32.pack(size)


def _write_case(out: bytearray, cases: dict[str, int], case: object) -> int:
    if not isinstance(case, str) or case not in cases:
        raise PayloadError(f"its case must be one of {', '.join(list(cases)[:20])}")
    _write_size(out, cases[case])
    return cases[case]


def _write_text(out: bytearray, value: object) -> None:
    if not isinstance(value, str):
        raise _refuse(value, "a str")
    narrow = value.encode("latin-1", "ignore")
    if len(narrow) == len(value):
        _write_size(out, 2 * len(narrow))
        out += narrow
        return
    try:
        wide = value.encode("utf-16-le")
    except UnicodeEncodeError:
        raise PayloadError("it holds a lone surrogate") from None
    _write_size(out, len(wide) + 1)
    out += bytes(len(out) % 2)
    out += wide


def _write_numbers(out: bytearray, kind: str, numbers: Sequence[object]) -> bool:
    """Writes all or none. The caller's loop then finds the one that does not fit."""
    if set(map(type, numbers)) <= {int, float}:
        with suppress(struct.error, OverflowError):
            out += struct.pack(f"<{len(numbers)}{SCALARS[kind].format[1]}", *numbers)
            return True
    return False


def _pack_scalar(kind: str, value: object) -> bytes:
    if kind == "date":
        if not isinstance(value, datetime):
            raise _refuse(value, "a datetime")
        value = milliseconds_of(value)
    elif (kind == "bool") != isinstance(value, bool | np.bool_):
        raise _refuse(value, f"of the type {kind}")
    try:
        return SCALARS[kind].pack(value)
    except (struct.error, OverflowError, TypeError):
        if isinstance(value, int | float | np.number):
            raise PayloadError(f"it is a number that does not fit {kind}") from None
        raise _refuse(value, f"a number ({kind})") from None


def _write_embedded(out: bytearray, type: Type, value: object, max_depth: int, attachments: Attachments) -> None:
    if value is NOTHING:
        raise PayloadError("it is missing")
    packed = write_value(_check_embedded(type, value), max_depth, attachments)
    out += _U32.pack(len(packed))
    out += packed


def _check_embedded(type: Type, value: object) -> object:
    kind = type.kind
    if kind == "tensor":
        tensor = open_tensor(value)
        check_tensor(tensor.name, tensor.elements.shape, type.element, type.dims)
        return tensor
    if kind in ("bytes", "u8clamped[]"):
        return Binary(ext.UINT8 if kind == "bytes" else ext.CLAMPED, bytes_of(value))
    if kind in ARRAYS:
        dtype = ARRAYS[kind]
        if not isinstance(value, np.ndarray):
            raise misfit(value, f"an array of {dtype}")
        if value.dtype.newbyteorder("=") != dtype:
            raise PayloadError(f"it must be an array of {dtype}, but is one of {value.dtype}. Convert it with astype()")
        if value.ndim != 1:
            raise PayloadError(f"it has {value.ndim} dimensions, and {kind} has one. Declare the field as tensor()")
    elif kind != "value" and not (kind == "span" and isinstance(value, Attachment)):
        raise PayloadError("it must be what move() returns" if kind == "span" else f"Python cannot send a {kind}")
    return value


_HELPERS: dict[str, object] = {
    "NOTHING": NOTHING,
    "PayloadError": PayloadError,
    "check_list": _check_list,
    "check_record": _check_record,
    "pack_scalar": _pack_scalar,
    "write_case": _write_case,
    "write_embedded": _write_embedded,
    "write_numbers": _write_numbers,
    "write_size": _write_size,
    "write_text": _write_text,
}
