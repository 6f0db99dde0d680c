"""The record layout: a class for each kind of type. A container adds its key to the path of a fault."""

from __future__ import annotations

import struct
from abc import ABC, abstractmethod
from codecs import utf_16_le_decode, utf_16_le_encode
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import groupby

import numpy as np

from ..errors import Data, shorten
from ..memory.region import Region
from . import extensions as ext
from .binary import Attachment, Attachments, Body, bytes_of
from .extension_reader import bad_date
from .faults import NOTHING, PayloadError, misfit
from .tensors import check_tensor, open_tensor
from .value_reader import ValueReader
from .value_writer import binary_extension, milliseconds_of, write_value

# Format characters, which `struct` and numpy both know.
NUMBERS = dict(zip(["u8", "u16", "u32", "u64", "i8", "i16", "i32", "i64", "f32", "f64"], "BHIQbhiqfd", strict=True))
SCALARS = {"bool": "?", **NUMBERS, "date": "d"}
_ELEMENTS = {"u8clamped": "B", "f16": "e", **NUMBERS}
ARRAYS: dict[str, np.dtype[np.generic]] = {f"{it}[]": np.dtype(code) for it, code in _ELEMENTS.items() if it != "u8"}

_LONG_SIZE = 255
_U32 = struct.Struct("<I")
# The peer chooses the type, and in one of nested structs a single byte could stand for 32 dicts.
_OBJECTS_A_BYTE = 4
_FREE_OBJECTS = 4096


class Sink:
    def __init__(self, max_depth: int) -> None:
        self.head = bytearray()
        self.attachments: Attachments = []
        self.max_depth = max_depth

    def write_size(self, size: int) -> None:
        if size < _LONG_SIZE:
            self.head.append(size)
        else:
            self.head += _LONG_SIZE.to_bytes() + _U32.pack(size)


class Source(ValueReader):
    """A read may leave `at` beyond the head. The next read then fails, or else the check at the record's end."""

    def __init__(self, body: Body, max_depth: int) -> None:
        super().__init__(body, max_depth)
        self.max_objects = min(self.max_objects, _FREE_OBJECTS + _OBJECTS_A_BYTE * len(body))
        self.head = bytes(body)
        self.at = 0
        # A narrow string is then a slice.
        self.latin1 = self.head.decode("latin-1")

    def unpack(self, layout: struct.Struct) -> Data:
        values = layout.unpack_from(self.head, self.at)
        self.at += layout.size
        return values

    def read_size(self) -> Data:
        size = self.head[self.at]
        self.at += 1
        return size if size < _LONG_SIZE else self.unpack(_U32)[0]


@dataclass(eq=False, slots=True)
class Type(ABC):
    kind: str
    members: Mapping[str, Type] = field(default_factory=dict)
    """Fields or cases by name. The item of a list, a dict or an optional has the empty name."""
    options: Data = None
    """A tensor's element type and dims."""
    ours: Type | None = None
    """For a peer's type that differs from ours at this level: the type that `read` gives."""

    def __post_init__(self) -> None:  # noqa: B027
        """Prepares what `write` and `read` need."""

    @abstractmethod
    def write(self, value: Data, sink: Sink) -> None: ...

    @abstractmethod
    def read(self, source: Source) -> Data: ...


class Scalar(Type):
    def __post_init__(self) -> None:
        self.is_plain = self.ours is None and self.kind != "date"
        self._layout = struct.Struct("<" + SCALARS[self.kind])
        self._usual = {"bool": bool, "f32": float, "f64": float, "date": None}.get(self.kind, int)

    def write(self, value: Data, sink: Sink) -> None:
        try:
            sink.head += self._layout.pack(value if type(value) is self._usual else self._check(value))
        except (struct.error, OverflowError, TypeError):
            if isinstance(value, int | float | np.number):
                raise PayloadError(f"it is a number that does not fit {self.kind}") from None
            raise misfit(value, f"a number ({self.kind})") from None

    def read(self, source: Source) -> Data:
        (number,) = self._layout.unpack_from(source.head, source.at)
        source.at += self._layout.size
        return number if self.is_plain else _convert(number, (self.ours or self).kind)

    def _check(self, value: object) -> object:
        if self.kind == "date":
            if not isinstance(value, datetime):
                raise misfit(value, "a datetime")
            return milliseconds_of(value)
        if (self.kind == "bool") != isinstance(value, bool | np.bool_):
            raise misfit(value, f"of the type {self.kind}")
        return value


def _convert(number: float, kind: str) -> Data:
    with suppress(struct.error, OverflowError, ValueError):
        if kind == "date":
            return ext.EPOCH + timedelta(milliseconds=number)
        if kind[0] == "f" or number == int(number):
            code = "<" + NUMBERS[kind]
            return struct.unpack(code, struct.pack(code, number if kind[0] == "f" else int(number)))[0]
    raise bad_date() if kind == "date" else PayloadError(f"{number} does not fit {kind}")


class Text(Type):
    def write(self, value: Data, sink: Sink) -> None:
        if not isinstance(value, str):
            raise misfit(value, "a str")
        head = sink.head
        if (size := 2 * len(value)) < _LONG_SIZE and value.isascii():
            head.append(size)
            head += value.encode()
        elif len(narrow := value.encode("latin-1", "ignore")) == len(value):
            sink.write_size(size)
            head += narrow
        else:
            try:
                wide = utf_16_le_encode(value)[0]
            except UnicodeEncodeError:
                raise PayloadError("it holds a lone surrogate") from None
            sink.write_size(len(wide) + 1)
            head += bytes(len(head) % 2) + wide

    def read(self, source: Source) -> str:
        size, start = source.head[source.at], source.at + 1
        if size == _LONG_SIZE:
            size, start = source.read_size(), source.at
        if size & 1:
            start += start % 2
            source.at = end = start + size - 1
            return utf_16_le_decode(source.head[start:end], "surrogatepass", True)[0]
        source.at = end = start + (size >> 1)
        return source.latin1[start:end]


class Embedded(Type):
    """A tensor or a value type, which lies in the record as one value()."""

    def write(self, value: Data, sink: Sink) -> None:
        kind = self.kind
        if value is NOTHING or (kind == "span" and not isinstance(value, Attachment)):
            raise misfit(value, "what move() returns")
        if kind in ("bytes", "u8clamped[]"):
            value = binary_extension(ext.UINT8 if kind == "bytes" else ext.CLAMPED, bytes_of(value), sink.attachments)
        elif kind in ARRAYS or kind in ("tensor", "region"):
            value = self._check(value)
        elif kind not in ("value", "span"):
            raise PayloadError(f"Python cannot send a {kind}")
        packed = write_value(value, sink.max_depth, sink.attachments)
        sink.head += _U32.pack(len(packed))
        sink.head += packed

    def read(self, source: Source) -> Data:
        (length,) = source.unpack(_U32)
        source.at += length
        value = source.read(source.head[source.at - length : source.at])
        if self.kind == "bytes":
            return bytes_of(value)
        self._check(value)
        return value

    def _check(self, value: object) -> object:
        if self.kind == "tensor":
            check_tensor(value := open_tensor(value), *self.options)
        elif self.kind == "region" and not isinstance(value, Region):
            raise misfit(value, "a Region")
        elif self.kind in ARRAYS or self.kind == "span":
            dtype = ARRAYS.get(self.kind, ARRAYS["u8clamped[]"])
            if not isinstance(value, np.ndarray):
                raise misfit(value, f"an array of {dtype}")
            if value.dtype != dtype and value.dtype != dtype.newbyteorder():
                raise PayloadError(f"it must be an array of {dtype}, not of {value.dtype}. Convert it with astype()")
            if value.ndim != 1:
                raise PayloadError(f"it has {value.ndim} dimensions, and {self.kind} has one. Declare it as tensor()")
        return value


class Skipped(Embedded):
    def read(self, source: Source) -> None:
        (length,) = source.unpack(_U32)
        source.at += length


class Struct(Type):
    def __post_init__(self) -> None:
        self._writers = [(name, member.write) for name, member in self.members.items()]
        # A field's name and reader, or the names and layout of adjacent scalars, which are unpacked together.
        self._steps: list[Data] = []
        for is_plain, group in groupby(self.members, lambda name: getattr(self.members[name], "is_plain", False)):
            if len(names := list(group)) > 2 and is_plain:
                layout = struct.Struct("<" + "".join(SCALARS[self.members[name].kind] for name in names))
                self._steps.append((names, layout))
            else:
                self._steps += [(name, self.members[name].read) for name in names]

    def write(self, value: Data, sink: Sink) -> None:
        record = value if type(value) is dict else _check_dict(value)
        try:
            for name, write in self._writers:
                write(record.get(name, NOTHING), sink)
        except PayloadError as error:
            raise error.within(name) from None
        if not self.members:
            sink.head.append(0)

    def read(self, source: Source) -> Data:
        source.count(len(self.members), 1)
        record: dict[str, Data] = {}
        try:
            for key, read in self._steps:
                if type(key) is not list:
                    record[key] = read(source)
                else:
                    record.update(zip(key, source.unpack(read)))  # noqa: B905 - the keyword would double the cost
        except PayloadError as error:
            raise error.within(key) from None
        if not record:
            source.at += 1
        return record if self.ours is None else {name: record.get(name) for name in self.ours.members}


class List(Type):
    def __post_init__(self) -> None:
        item = self.members[""]
        self._write_item, self._read_item = item.write, item.read
        self._number_code = NUMBERS.get(item.kind) if item.ours is None else None

    def write(self, value: Data, sink: Sink) -> None:
        items = value if type(value) is list else _check_list(value)
        sink.write_size(len(items))
        if self._number_code and set(map(type, items)) <= {int, float}:
            # If a number does not fit, the loop below finds it.
            with suppress(struct.error, OverflowError):
                sink.head += struct.pack(f"<{len(items)}{self._number_code}", *items)
                return
        index, write = 0, self._write_item
        try:
            for item in items:
                write(item, sink)
                index += 1
        except PayloadError as error:
            raise error.within(index) from None

    def read(self, source: Source) -> Data:
        count = source.read_size()
        source.count(count, 1)
        if self._number_code:
            return list(source.unpack(struct.Struct(f"<{count}{self._number_code}")))
        items, read = [], self._read_item
        try:
            for _ in range(count):
                items.append(read(source))
        except PayloadError as error:
            raise error.within(len(items)) from None
        return items


_KEY = Text("string")


class Dict(Type):
    def write(self, value: Data, sink: Sink) -> None:
        sink.write_size(len(_check_dict(value)))
        try:
            for key, item in value.items():
                _KEY.write(key, sink)
                self.members[""].write(item, sink)
        except PayloadError as error:
            raise error.within(key) from None

    def read(self, source: Source) -> Data:
        count, entries = source.read_size(), {}
        source.count(2 * count, 1)
        try:
            for _ in range(count):
                key = _KEY.read(source)
                entries[key] = self.members[""].read(source)
        except PayloadError as error:
            raise error.within(key) from None
        return entries


class Optional(Type):
    def write(self, value: Data, sink: Sink) -> None:
        sink.head.append(is_present := value is not None and value is not NOTHING)
        if is_present:
            self.members[""].write(value, sink)

    def read(self, source: Source) -> Data:
        source.at += 1
        return self.members[""].read(source) if source.head[source.at - 1] else None


class Choice(Type):
    """A union, or an enum, which is a union without values."""

    def __post_init__(self) -> None:
        self._names = list(self.members)
        self._indexes = {name: index for index, name in enumerate(self.members)}

    def write(self, value: Data, sink: Sink) -> None:
        case = value if self.kind == "enum" else _check_dict(value).get("case")
        if not isinstance(case, str) or case not in self._indexes:
            raise PayloadError(f"its case must be one of {', '.join(self._names[:20])}")
        sink.write_size(self._indexes[case])
        if self.kind == "union":
            self.members[case].write(value, sink)

    def read(self, source: Source) -> Data:
        case = self._names[source.read_size()]
        if self.ours and case not in self.ours.members:
            raise PayloadError(f"its case {shorten(case)!r} is unknown here")
        return case if self.kind == "enum" else {"case": case, **self.members[case].read(source)}


def _check_dict(value: object) -> Mapping[Data, Data]:
    if not isinstance(value, (dict, Mapping)):
        raise misfit(value, "a dict")
    return value


def _check_list(value: object) -> Data:
    if isinstance(value, np.ndarray) and value.ndim > 0:
        return value.tolist() if value.ndim == 1 and value.dtype.kind in "biuf" else list(value)
    if not isinstance(value, list | tuple):
        raise misfit(value, "a list")
    return value
