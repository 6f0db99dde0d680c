from __future__ import annotations

import re
import threading
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import TypeAlias

import msgpack
import numpy as np

from ..errors import Data
from . import side_table as table
from .binary import Array, Attachment, bytes_of_array, outgoing
from .faults import PayloadError, too_deep

_Patch: TypeAlias = int | list[object] | None
_Split: TypeAlias = tuple[object, _Patch]

_NEEDS_UTF16 = re.compile("^\ufeff|[\ud800-\udfff]")
_KINDS = {(dtype.kind, dtype.itemsize): kind for kind, dtype in reversed(table.DTYPES.items())}
# A packer keeps the buffer of its largest message.
_MAX_KEPT_BYTES = 2**20


class BigInt(int):
    """An int that arrives in Node.js as a bigint, however small it is."""


class Clamped(bytes):
    """Bytes that arrive as a Uint8ClampedArray, which a struct may demand."""


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.packer = msgpack.Packer()


_thread = _ThreadState()


def write_value(value: object, max_depth: int) -> bytes:
    splitter = _Splitter(max_depth)
    body, patch = splitter.split(value, max_depth)
    packed: bytes = _thread.packer.pack(body if patch is None else (body, patch))
    if len(packed) > _MAX_KEPT_BYTES:
        _thread.packer = msgpack.Packer()
    if patch is None:
        return packed
    parts: list[bytes | memoryview] = [table.HEADER.pack(table.MARK, len(packed)), packed]
    for piece in splitter.pieces:
        parts += bytes(-len(parts[-1]) % 8), piece
    message = b"".join(parts)
    return outgoing(message, [*splitter.spans])


class _Splitter:
    """Parts a value into what plain MessagePack holds, a patch and binary pieces. It copies only what changes."""

    __slots__ = ("_max_depth", "pieces", "spans")

    def __init__(self, max_depth: int) -> None:
        self._max_depth = max_depth
        self.pieces: list[bytes | memoryview] = []
        self.spans: list[Attachment] = []

    def split(self, value: object, levels: int) -> _Split:
        if isinstance(value, dict):
            if _has_plain_keys(value):
                return self._container(table.CONTAINER, value, value.items(), levels)
            kind = table.OBJECT if all(isinstance(key, str) for key in value) else table.MAP
            members = [member for pair in value.items() for member in pair]
        elif isinstance(value, list | tuple):
            return self._container(table.CONTAINER, value, enumerate(value), levels)
        elif isinstance(value, set | frozenset):
            kind, members = table.SET, list(value)
        else:
            return self._leaf(value)
        return self._container(kind, members, enumerate(members), levels)

    def _container(self, kind: int, original: Data, members: Iterable[tuple[object, Data]], levels: int) -> _Split:
        if levels == 0:
            raise too_deep(self._max_depth)
        body = original
        patch: list[object] = [kind]
        for key, member in members:
            its_type = type(member)
            if (
                (its_type is str and member.isascii())
                or (its_type is int and -0x8000_0000 <= member <= 0xFFFF_FFFF)
                or its_type is float
                or its_type is bool
                or member is None
            ):
                continue
            try:
                stand_in, its_patch = self.split(member, levels - 1)
            except PayloadError as error:
                error.within(key)
                raise
            if stand_in is not member:
                if body is original:
                    body = dict(original) if isinstance(original, dict) else list(original)
                body[key] = stand_in
            if its_patch is not None:
                patch += key, its_patch
        return body, patch if kind != table.CONTAINER or len(patch) > 1 else None

    def _leaf(self, value: object) -> _Split:
        if value is None or isinstance(value, bool | float):
            return value, None
        if isinstance(value, int):
            return _split_integer(value)
        if isinstance(value, str):
            if _NEEDS_UTF16.search(value):
                return self._binary(table.UTF16, value.encode("utf-16-le", "surrogatepass"))
            return value, None
        if isinstance(value, np.ndarray):
            return self._array(value)
        if isinstance(value, bytes | bytearray | memoryview):
            return self._binary(table.CLAMPED if isinstance(value, Clamped) else table.UINT8, bytes(value))
        if isinstance(value, Attachment):
            self.spans.append(value)
            return _split_integer(value.nbytes)[0], table.SPAN
        if isinstance(value, datetime):
            return milliseconds_of(value), table.DATE
        if isinstance(value, np.floating):
            return float(value), None
        if isinstance(value, np.integer | np.bool_) and not isinstance(value, np.timedelta64):
            return self._leaf(value.item())
        advice = (
            "tensor.detach().cpu().numpy()" if hasattr(value, "detach") else "a dict, a list or another plain value"
        )
        raise PayloadError(f"it is of the type {type(value).__name__}, and only data can travel. Send {advice}")

    def _array(self, array: Array) -> _Split:
        kind = _KINDS.get((array.dtype.kind, array.dtype.itemsize))
        if kind is None:
            raise PayloadError(f"JavaScript has no typed array of {array.dtype}. Convert it with astype() or tolist()")
        return self._binary(kind, bytes_of_array(array))

    def _binary(self, kind: int, piece: bytes | memoryview) -> _Split:
        self.pieces.append(piece)
        return len(piece), kind


def milliseconds_of(moment: datetime) -> object:
    if moment.utcoffset() is None:
        raise PayloadError("it is a datetime without a time zone. Give it one, as datetime.now(UTC) does")
    return _split_integer((moment - table.EPOCH) // timedelta(milliseconds=1))[0]


def _has_plain_keys(record: dict[Data, object]) -> bool:
    try:
        return ("".join(record).isascii() or not any(map(_NEEDS_UTF16.search, record))) and "__proto__" not in record
    except TypeError:
        return False


def _split_integer(value: int) -> _Split:
    """On the wire an integer of 64 bits is a bigint, so a number beyond 32 bits is a float."""
    if isinstance(value, BigInt) or abs(value) > table.MAX_SAFE_INTEGER:
        return f"{int(value):x}", table.BIGINT
    return (value if -0x8000_0000 <= value <= 0xFFFF_FFFF else float(value)), None
