"""Writes the record layout. Each part of a type becomes a function once, so no value pays for a walk of the type."""

from __future__ import annotations

import struct
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache
from typing import TypeAlias

import numpy as np

from ..errors import Data
from ..memory.region import Region
from . import extensions as ext
from .binary import Attachment, bytes_of
from .faults import PayloadError, misfit
from .payloads import NOTHING
from .schema_types import ARRAYS, LONG_SIZE, NUMBERS, SCALARS, Type
from .tensors import check_tensor, open_tensor
from .value_writer import Attachments, Binary, milliseconds_of, write_value


class RecordSink:
    __slots__ = ("max_depth", "attachments")

    def __init__(self, max_depth: int) -> None:
        self.max_depth = max_depth
        self.attachments: Attachments = []


Write: TypeAlias = Callable[[Data, bytearray, RecordSink], None]
_U32 = SCALARS["u32"]


def writer_of(type: Type) -> Write:
    if type.kind in SCALARS:
        return _scalar_writer(type.kind)
    if type.kind == "string":
        return _write_text
    return _FACTORIES.get(type.kind, _embedded_writer)(type)


def _struct_writer(its_type: Type) -> Write:
    fields = [(name, writer_of(part)) for name, part in its_type.members.items()]

    def write(value: Data, out: bytearray, sink: RecordSink) -> None:
        record = value if type(value) is dict else _check_record(value)
        try:
            for name, write_field in fields:
                write_field(record.get(name, NOTHING), out, sink)
        except PayloadError as error:
            raise error.within(name) from None
        if not fields:
            out.append(0)

    return write


def _list_writer(its_type: Type) -> Write:
    kind, write_item = its_type.parts[0].kind, writer_of(its_type.parts[0])

    def write(value: Data, out: bytearray, sink: RecordSink) -> None:
        items = value if type(value) is list else _check_list(value)
        _write_size(out, len(items))
        if kind in NUMBERS and _write_numbers(out, kind, items):
            return
        index = 0
        try:
            for item in items:
                write_item(item, out, sink)
                index += 1
        except PayloadError as error:
            raise error.within(index) from None

    return write


def _dict_writer(its_type: Type) -> Write:
    write_item = writer_of(its_type.parts[0])

    def write(value: Data, out: bytearray, sink: RecordSink) -> None:
        _write_size(out, len(_check_record(value)))
        try:
            for key, item in value.items():
                _write_text(key, out, sink)
                write_item(item, out, sink)
        except PayloadError as error:
            raise error.within(key) from None

    return write


def _optional_writer(its_type: Type) -> Write:
    write_item = writer_of(its_type.parts[0])

    def write(value: Data, out: bytearray, sink: RecordSink) -> None:
        out.append(is_present := value is not None and value is not NOTHING)
        if is_present:
            write_item(value, out, sink)

    return write


def _enum_writer(its_type: Type) -> Write:
    indexes = {name: index for index, name in enumerate(its_type.names)}

    def write(value: Data, out: bytearray, sink: RecordSink) -> None:
        if not isinstance(value, str) or value not in indexes:
            raise PayloadError(f"its case must be one of {', '.join(its_type.names[:20])}")
        _write_size(out, indexes[value])

    return write


def _union_writer(its_type: Type) -> Write:
    write_case = _enum_writer(its_type)
    cases = {name: writer_of(part) for name, part in its_type.members.items()}

    def write(value: Data, out: bytearray, sink: RecordSink) -> None:
        case: Data = _check_record(value).get("case")
        write_case(case, out, sink)
        try:
            cases[case](value.get("value", NOTHING), out, sink)
        except PayloadError as error:
            raise error.within("value") from None

    return write


@cache
def _scalar_writer(kind: str) -> Write:
    pack = SCALARS[kind].pack
    usual = {"bool": bool, "f32": float, "f64": float, "date": None}.get(kind, int)

    def write(value: Data, out: bytearray, sink: RecordSink) -> None:
        try:
            out += pack(value if type(value) is usual else _check_scalar(kind, value))
        except (struct.error, OverflowError, TypeError):
            if isinstance(value, int | float | np.number):
                raise PayloadError(f"it is a number that does not fit {kind}") from None
            raise _refuse(value, f"a number ({kind})") from None

    return write


def _embedded_writer(its_type: Type) -> Write:
    def write(value: Data, out: bytearray, sink: RecordSink) -> None:
        if value is NOTHING:
            raise PayloadError("it is missing")
        packed = write_value(_check_embedded(its_type, value), sink.max_depth, sink.attachments)
        out += _U32.pack(len(packed))
        out += packed

    return write


_FACTORIES = {
    "struct": _struct_writer,
    "list": _list_writer,
    "dict": _dict_writer,
    "optional": _optional_writer,
    "enum": _enum_writer,
    "union": _union_writer,
}


def _refuse(value: object, expected: str) -> PayloadError:
    return PayloadError("it is missing") if value is NOTHING else misfit(value, expected)


def _check_record(value: object) -> Mapping[Data, Data]:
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


def _write_text(value: Data, out: bytearray, sink: RecordSink) -> None:
    if not isinstance(value, str):
        raise _refuse(value, "a str")
    if (size := 2 * len(value)) < LONG_SIZE and value.isascii():
        out.append(size)
        out += value.encode()
        return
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


def _check_scalar(kind: str, value: object) -> object:
    if kind == "date":
        if not isinstance(value, datetime):
            raise _refuse(value, "a datetime")
        return milliseconds_of(value)
    if (kind == "bool") != isinstance(value, bool | np.bool_):
        raise _refuse(value, f"of the type {kind}")
    return value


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
    elif kind == "region":
        if not isinstance(value, Region):
            raise misfit(value, "a Region")
    elif kind != "value" and not (kind == "span" and isinstance(value, Attachment)):
        raise PayloadError("it must be what move() returns" if kind == "span" else f"Python cannot send a {kind}")
    return value
