from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import NoReturn

import msgpack

from ..errors import Data
from . import side_table as table
from .binary import Array, Body, array_of_bytes, attachments_of
from .faults import PayloadError, too_deep

MAX_VALUES = 2**24
MAX_CONTAINERS = 2**22
_MAX_PATCHES = 2**22
_MAX_COLLISIONS = 256
# Up to this length, no claim of a message can make the unpacker allocate much.
_SHORT_BYTES = 256
# The start of a float 64 whose size is from 2^17 to 2^65.
_LARGE_FLOAT = re.compile(b"\xcb[\x41-\x43\xc1-\xc3]")
_HEXADECIMAL = re.compile("-?[0-9a-f]+")


def read_value(body: Body, max_depth: int) -> Data:
    if not body:
        return None
    if body[0] != table.MARK:
        return _unpack(body, max_depth, 0)
    message = memoryview(body)
    mark, length = table.HEADER.unpack_from(message) if len(message) >= table.HEADER.size else (0, 0)
    end = table.HEADER.size + length
    if mark != table.MARK or end > len(message):
        raise PayloadError("the header of its side table is malformed")
    pair = _unpack(message[table.HEADER.size : end], max_depth, 1)
    if type(pair) is not list or len(pair) != 2:
        raise PayloadError("its side table is no pair of a body and a patch")
    restorer = _Restorer(message, end, iter(attachments_of(body)))
    value = restorer.restore(*pair)
    if restorer.offset != len(message):
        raise PayloadError("bytes follow its last binary value")
    return value


def _unpack(packed: Body, max_depth: int, free_levels: int) -> Data:
    length = len(packed)
    try:
        if length > _SHORT_BYTES:
            # An array is allocated at the length that it claims, so the claims are checked first.
            checker = msgpack.Unpacker(max_buffer_size=length)
            checker.feed(packed)
            checker.skip()
        count = _Census().count if length > MAX_CONTAINERS else None
        value = msgpack.unpackb(
            packed,
            unicode_errors="replace",
            max_bin_len=0,
            max_ext_len=0,
            max_array_len=length if count is None else MAX_VALUES,
            ext_hook=_refuse_extension,
            list_hook=count,
            object_hook=count,
        )
    except msgpack.StackError:
        raise too_deep(max_depth) from None
    except (ValueError, msgpack.UnpackException) as error:
        raise PayloadError(f"it is no plain MessagePack ({str(error) or type(error).__name__})") from None
    has_large_floats = _LARGE_FLOAT.search(packed) is not None
    if length <= max_depth and not has_large_floats:
        return value
    root = [value]
    level: list[Data] = [root]
    for _ in range(max_depth + free_levels + 1):
        if has_large_floats:
            _restore_integers(level)
        level = [
            member
            for container in level
            for member in (container.values() if type(container) is dict else container)
            if type(member) is dict or type(member) is list
        ]
        if not level:
            return root[0]
    raise too_deep(max_depth)


def _restore_integers(containers: list[Data]) -> None:
    """A whole number beyond 32 bits travels as a float."""
    for container in containers:
        members: Iterable[tuple[object, object]]
        members = container.items() if type(container) is dict else enumerate(container)
        for key, member in members:
            if type(member) is float and 2**31 < abs(member) <= table.MAX_SAFE_INTEGER and member.is_integer():
                container[key] = int(member)


def _refuse_extension(code: int, _: bytes) -> NoReturn:
    raise ValueError(f"it holds the extension type {code}")


class _Census:
    """Without these limits, a message of one-byte maps could fill the heap."""

    values = 1
    containers = 0

    def count(self, container: Data) -> Data:
        self.containers += 1
        self.values += len(container) * (2 if type(container) is dict else 1)
        if self.containers > MAX_CONTAINERS or self.values > MAX_VALUES:
            problem = f"it holds over {MAX_VALUES:,} values, or over {MAX_CONTAINERS:,} arrays and maps"
            raise PayloadError(problem, is_limit=True)
        return container


class _Restorer:
    def __init__(self, message: memoryview, offset: int, spans: Iterator[Array]) -> None:
        self._spans = spans
        self._message = message
        self._patches = 0
        self.offset = offset

    def restore(self, stand_in: Data, patch: object) -> Data:
        self._patches += 1
        if self._patches > _MAX_PATCHES:
            raise PayloadError(f"it holds over {_MAX_PATCHES:,} patches", is_limit=True)
        if type(patch) is int:
            return self._leaf(patch, stand_in)
        if type(patch) is not list or len(patch) % 2 == 0:
            raise _bad_patch()
        for key, child in zip(patch[1::2], patch[2::2], strict=True):
            is_index = type(stand_in) is list and type(key) is int and 0 <= key < len(stand_in)
            if not is_index and not (type(stand_in) is dict and type(key) is str and key in stand_in):
                raise _bad_patch()
            try:
                stand_in[key] = self.restore(stand_in[key], child)
            except PayloadError as error:
                error.within(key)
                raise
        return _convert(patch[0], stand_in)

    def _leaf(self, kind: int, stand_in: Data) -> Data:
        if kind in table.DTYPES:
            return array_of_bytes(self._piece(stand_in), table.DTYPES[kind])
        if kind in table.BYTES_KINDS:
            return self._piece(stand_in).tobytes()
        if kind in (table.UNDEFINED, table.NEGATIVE_ZERO) and stand_in is None:
            return None if kind == table.UNDEFINED else -0.0
        if kind == table.BIGINT and type(stand_in) is str and _HEXADECIMAL.fullmatch(stand_in):
            return int(stand_in, 16)
        if kind == table.UTF16 and len(piece := self._piece(stand_in)) % 2 == 0:
            return str(piece, "utf-16-le", "surrogatepass")
        if kind == table.DATE and type(stand_in) in (int, float):
            return datetime_of(stand_in)
        if kind == table.SPAN and (span := next(self._spans, None)) is not None and len(span) == stand_in:
            return span
        if kind == table.REGION:
            raise PayloadError("it is a region, which Python cannot reach. Send its span itself")
        raise _bad_patch()

    def _piece(self, length: object) -> memoryview:
        start = self.offset + -self.offset % 8
        if type(length) is not int or length < 0 or start + length > len(self._message):
            raise PayloadError("a binary value lies outside the message")
        self.offset = start + length
        return self._message[start : self.offset]


def datetime_of(milliseconds: float) -> datetime:
    try:
        return table.EPOCH + timedelta(milliseconds=milliseconds)
    except (OverflowError, ValueError):
        raise PayloadError("it is a Date that is invalid, or outside Python's years 1 to 9999") from None


def _convert(kind: object, members: Data) -> Data:
    if kind == table.CONTAINER and type(members) in (list, dict):
        return members
    if type(members) is list and kind == table.SET:
        return set(_check_keys(members))
    if type(members) is list and kind in (table.MAP, table.OBJECT, table.BARE_OBJECT) and len(members) % 2 == 0:
        return dict(zip(_check_keys(members[::2]), members[1::2], strict=True))
    raise _bad_patch()


def _check_keys(keys: list[object]) -> list[object]:
    try:
        collisions = len(keys) - len(set(map(hash, keys)))
    except TypeError:
        raise PayloadError("a key of a Map or a member of a Set is an object, which Python cannot hash") from None
    # The hash of a number is no secret, and building a table of equal hashes takes quadratic time.
    if collisions > _MAX_COLLISIONS:
        raise PayloadError("too many of its keys have the same hash", is_limit=True)
    if collisions > 0 and len(set(keys)) < len(keys):
        raise PayloadError("two of its keys are equal in Python, as 1, 1n and true are")
    return keys


def _bad_patch() -> PayloadError:
    return PayloadError("its side table does not fit its body")
