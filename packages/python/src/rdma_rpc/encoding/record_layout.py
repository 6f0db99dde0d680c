"""The layout of every schema that is not flat."""

from __future__ import annotations

import struct
from collections.abc import Iterator

import numpy as np

from ..errors import Data
from .binary import Attachment, Body, bytes_of, with_attachments_of
from .faults import PayloadError, misfit
from .schema_leaves import check_array, check_mapping, encode_text, pack_scalar
from .schema_types import ARRAYS, SCALARS, Type
from .value_reader import MAX_CONTAINERS, MAX_VALUES, datetime_of, read_value
from .value_writer import Clamped, write_value

_U32 = SCALARS["u32"]
_LONG_SIZE = 255
# The peer chooses the type, and in one of nested structs a single byte could stand for 32 dicts.
_CONTAINERS_A_BYTE = 4
_FREE_CONTAINERS = 4096
_MISSING = object()


class RecordLayout:
    def __init__(self, type: Type) -> None:
        self._type = type

    def write(self, value: object, max_depth: int) -> bytes:
        writer = _Writer()
        writer.write(self._type, value)
        record = writer.record
        record[: _U32.size] = pack_scalar("u32", len(record))
        if not writer.side_values:
            return bytes(record)
        side = write_value(writer.side_values, max_depth + 1)
        return with_attachments_of(side, b"".join([record, bytes(-len(record) % 8), side]))

    def read(self, body: Body, max_depth: int) -> Data:
        message = memoryview(body)
        end = _U32.unpack_from(message)[0] if len(message) >= _U32.size else 0
        side_at = end + -end % 8
        if end < _U32.size or (end != len(message) and side_at >= len(message)):
            raise _malformed()
        side_values = (
            read_value(with_attachments_of(body, message[side_at:]), max_depth + 1) if end < len(message) else []
        )
        if type(side_values) is not list:
            raise _malformed()
        reader = _Reader(message[:end], iter(side_values))
        try:
            value = reader.read(self._type)
        except (IndexError, StopIteration, struct.error):
            raise _malformed() from None
        if reader.at != end or list(reader.side_values):
            raise _malformed()
        return value


def _malformed() -> PayloadError:
    return PayloadError("its bytes do not fit its schema")


class _Writer:
    def __init__(self) -> None:
        self.record = bytearray(_U32.size)
        self.side_values: list[object] = []

    def write(self, type: Type, value: Data) -> None:
        kind = type.kind
        if kind == "optional":
            self.record.append(is_present := value is not None and value is not _MISSING)
            if is_present:
                self.write(type.parts[0], value)
        elif value is _MISSING:
            raise PayloadError("it is missing")
        elif kind in SCALARS:
            self.record += pack_scalar(kind, value)
        elif kind == "string":
            self._text(value)
        elif kind == "struct":
            record = check_mapping(value)
            for name, part in zip(type.names, type.parts, strict=True):
                self._write_at(name, part, record.get(name, _MISSING))
            if not type.names:
                self.record.append(0)
        elif kind == "list":
            if not isinstance(value, list | tuple) and not (isinstance(value, np.ndarray) and value.ndim > 0):
                raise misfit(value, "a list")
            self._size(len(value))
            for index, item in enumerate(value):
                self._write_at(index, type.parts[0], item)
        elif kind == "dict":
            self._size(len(check_mapping(value)))
            for key, item in value.items():
                self._write_at(key, Type("string"), key)
                self._write_at(key, type.parts[0], item)
        elif kind == "enum":
            self._case(type, value)
        elif kind == "union":
            index = self._case(type, check_mapping(value).get("case"))
            self._write_at("value", type.parts[index], value.get("value", _MISSING))
        else:
            self.record.append(0)
            self.side_values.append(_side_value(kind, value))

    def _write_at(self, key: object, type: Type, value: object) -> None:
        try:
            self.write(type, value)
        except PayloadError as error:
            error.within(key)
            raise

    def _size(self, size: int) -> None:
        self.record += bytes([size]) if size < _LONG_SIZE else bytes([_LONG_SIZE]) + pack_scalar("u32", size)

    def _case(self, type: Type, case: object) -> int:
        if not isinstance(case, str) or case not in type.names:
            raise PayloadError(f"its case must be one of {', '.join(type.names[:20])}")
        self._size(index := type.names.index(case))
        return index

    def _text(self, value: object) -> None:
        if isinstance(value, str) and (value.isascii() or max(value) <= "\xff"):
            self._size(2 * len(value))
            self.record += value.encode("latin-1")
        else:
            wide = encode_text(value, "utf-16-le")
            self._size(len(wide) + 1)
            self.record += bytes(len(self.record) % 2) + wide


def _side_value(kind: str, value: object) -> object:
    if kind == "u8clamped[]":
        return Clamped(bytes_of(value))
    if kind in ARRAYS:
        return check_array(kind, value)
    if kind == "bytes":
        return bytes_of(value)
    if kind != "value" and not (kind == "span" and isinstance(value, Attachment)):
        raise PayloadError("it must be what move() returns" if kind == "span" else f"Python cannot send a {kind}")
    return value


class _Reader:
    def __init__(self, record: memoryview, side_values: Iterator[Data]) -> None:
        self._record = record
        self.side_values = side_values
        self.at = _U32.size
        self._containers = min(MAX_CONTAINERS, _FREE_CONTAINERS + _CONTAINERS_A_BYTE * len(record))
        self._values = MAX_VALUES

    def read(self, type: Type) -> Data:
        kind = type.kind
        if layout := SCALARS.get(kind):
            (number,) = layout.unpack_from(self._record, self.at)
            self.at += layout.size
            return datetime_of(number) if kind == "date" else number
        if kind == "string":
            return self._text()
        if kind == "struct":
            self._count(len(type.names))
            self.at += not type.names
            return dict(zip(type.names, [self.read(part) for part in type.parts], strict=True))
        if kind == "list":
            return [self.read(type.parts[0]) for _ in range(self._count(self._size()))]
        if kind == "dict":
            return {self._text(): self.read(type.parts[0]) for _ in range(self._count(self._size()))}
        if kind == "enum":
            return type.names[self._size()]
        if kind == "union":
            index = self._size()
            self._count(2)
            return {"case": type.names[index], "value": self.read(type.parts[index])}
        self.at += 1
        if kind == "optional":
            return self.read(type.parts[0]) if self._record[self.at - 1] else None
        return _check_side_value(kind, next(self.side_values))

    def _count(self, members: int) -> int:
        self._containers -= 1
        self._values -= members
        if self._containers < 0 or self._values < 0:
            raise PayloadError("it holds too many values or records for its size", is_limit=True)
        return members

    def _size(self) -> int:
        size: int = self._record[self.at]
        self.at += 1
        if size == _LONG_SIZE:
            (size,) = _U32.unpack_from(self._record, self.at)
            self.at += _U32.size
        return size

    def _text(self) -> str:
        length, is_wide = divmod(self._size(), 2)
        start = self.at + (self.at % 2 if is_wide else 0)
        self.at = start + (2 * length if is_wide else length)
        if self.at > len(self._record):
            raise _malformed()
        return str(self._record[start : self.at], "utf-16-le" if is_wide else "latin-1", "surrogatepass")


def _check_side_value(kind: str, value: Data) -> Data:
    dtype = np.dtype("u1") if kind in ("bytes", "span") else ARRAYS.get(kind)
    if kind == "bytes" and isinstance(value, bytes):
        return value
    if dtype is not None and (not isinstance(value, np.ndarray) or value.dtype != dtype):
        raise _malformed()
    return value.tobytes() if kind == "bytes" else value
