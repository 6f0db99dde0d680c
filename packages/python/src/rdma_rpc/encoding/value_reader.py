"""Reads value(). msgpack builds the value in C, and asks `_extension` about each extension."""

from __future__ import annotations

import struct
from collections.abc import Sequence

import msgpack
import numpy as np

from ..errors import Data
from . import extensions as ext
from .binary import Array
from .faults import PayloadError, find_path, too_deep
from .nesting import check_whole, is_within_depth
from .tensors import shape_bytes, unpack_header

MAX_VALUES = 2**24
MAX_OBJECTS = 2**22
_MAX_COLLISIONS = 256
_MAX_SAFE_INTEGER = 2**53
_MALFORMED = (ValueError, OverflowError, LookupError, struct.error, msgpack.UnpackException)


class _Tag:
    """Stands for a tag until its array is complete."""

    def __init__(self, constant: bytes) -> None:
        self.constant = constant


class ValueReader:
    """Reads the values of one message, which share its attachments and its limits.

    Most values are read without a hook on their containers. A value that turns out to hold a tag, a key that is no
    string, or a fault is read again with the hooks that those need.
    """

    __slots__ = (
        "_max_depth",
        "_attachments",
        "_named",
        "_is_long",
        "_values",
        "_objects",
        "max_objects",
        "_tags",
        "_fault",
    )

    def __init__(self, head_bytes: int, max_depth: int, attachments: Sequence[Array] = ()) -> None:
        self._max_depth = max_depth
        self._attachments = attachments
        self._named: dict[int, None] = {}
        # A value takes at least a byte, so only a long head can pass the limits.
        self._is_long = head_bytes > MAX_OBJECTS
        self._values = 1
        self._objects = 0
        self.max_objects = MAX_OBJECTS

    def read(self, packed: bytes | memoryview) -> Data:
        length = len(packed)
        if length == 0:
            return None
        before = len(self._named), self._values, self._objects
        try:
            # Each level takes a byte, and a value this short can claim little memory.
            if length > self._max_depth:
                check_whole(packed)
                if not is_within_depth(packed, self._max_depth):
                    raise too_deep(self._max_depth)
            try:
                if self._is_long:
                    return self._unpack(packed, self._extension, list_hook=self._counted, object_hook=self._counted)
                return msgpack.unpackb(packed, ext_hook=self._extension, timestamp=3, unicode_errors="surrogatepass")
            except (PayloadError, *_MALFORMED):
                pass
            try:
                return self._read_again(packed, before, "surrogatepass")
            except UnicodeDecodeError:
                return self._read_again(packed, before, "replace")
        except msgpack.StackError:
            raise too_deep(self._max_depth) from None
        except OverflowError:
            raise bad_date() from None
        except _MALFORMED as error:
            raise PayloadError(f"it is malformed ({str(error) or type(error).__name__})") from None

    def count(self, values: int, objects: int) -> None:
        """Without these limits, a message of one-byte maps could fill the heap."""
        self._values += values
        self._objects += objects
        if self._values > MAX_VALUES or self._objects > self.max_objects:
            problem = f"it holds too many values: over {MAX_VALUES:,}, or over {self.max_objects:,} objects"
            raise PayloadError(problem, is_limit=True)

    def _extension(self, code: int, data: bytes) -> Data:
        if self._is_long and code >= ext.NUMBERS:
            self.count(0, 1)
        if (dtype := ext.DTYPES.get(code)) is not None:
            return np.frombuffer(data, dtype).copy()
        if code == ext.LATIN1:
            return data.decode("latin-1")
        if code == ext.UTF16:
            return data.decode("utf-16-le", "surrogatepass")
        if code == ext.NUMBERS and data[0] in ext.NUMBERS_KINDS:
            numbers = np.frombuffer(data, ext.DTYPES[data[0]], offset=1)
            self.count(len(numbers), 0)
            return _list_floats(numbers) if numbers.dtype.kind == "f" else numbers.tolist()
        if code == ext.ATTACHED:
            kind, index = ext.KIND_AND_INDEX.unpack(data)
            if kind in ext.BYTES_KINDS:
                return self._attachment(index).tobytes()
            return self._attachment(index).view(ext.DTYPES[ext.UINT8 if kind == ext.BLOCK else kind])
        if code in (ext.TENSOR, ext.ATTACHED_TENSOR):
            name, shape, end = unpack_header(data)
            if code == ext.TENSOR:
                return shape_bytes(np.frombuffer(data, np.uint8)[end:].copy(), name, shape)
            return shape_bytes(self._attachment(*ext.INDEX.unpack(data[end:])), name, shape)
        return _read_rare(code, data)

    def _attachment(self, index: int) -> Array:
        if index in self._named or index >= len(self._attachments):
            raise PayloadError("it names an attachment twice, or one that its message lacks")
        self._named[index] = None
        return self._attachments[index]

    def _unpack(
        self, packed: bytes | memoryview, ext_hook: object, unicode_errors: str = "surrogatepass", **options: object
    ) -> Data:
        most = min(len(packed), MAX_VALUES)
        return msgpack.unpackb(
            packed, ext_hook=ext_hook, timestamp=3, unicode_errors=unicode_errors, max_array_len=most, **options
        )

    def _counted(self, container: list[Data] | dict[Data, Data]) -> Data:
        self.count(len(container) * (2 if type(container) is dict else 1), 1)
        return container

    def _read_again(self, packed: bytes | memoryview, before: tuple[int, int, int], unicode_errors: str) -> Data:
        named, self._values, self._objects = before
        while len(self._named) > named:
            self._named.popitem()
        self._tags = 0
        self._fault: PayloadError | None = None
        hooks = {"list_hook": self._array, "object_pairs_hook": self._map, "strict_map_key": False}
        value = self._unpack(packed, self._extension_or_fault, unicode_errors, **hooks)
        if (fault := self._fault) is not None:
            self._fault = None
            raise fault.within(*find_path(value, fault, self._max_depth) or ())
        if self._tags:
            raise ValueError("a tag is not the first member of an array")
        return value

    def _extension_or_fault(self, code: int, data: bytes) -> Data:
        """The first fault takes its value's place, so that its path can be found when the walk is over."""
        if code == ext.CONSTANT and data in (ext.MAP, ext.SET, ext.BARE_OBJECT):
            self._tags += 1
            return _Tag(data)
        try:
            return self._extension(code, data)
        except PayloadError as error:
            if error.is_limit:
                raise
            if self._fault is not None:
                return object()
            self._fault = error
            return error

    def _array(self, members: list[Data]) -> Data:
        self.count(len(members), 1)
        if not members or type(members[0]) is not _Tag:
            return members
        self._tags -= 1
        if members[0].constant == ext.SET:
            return set(self._check_keys(members[1:]))
        return dict(zip(self._check_keys(members[1::2]), members[2::2], strict=True))

    def _map(self, pairs: list[tuple[Data, Data]]) -> Data:
        self.count(2 * len(pairs), 1)
        if not all(type(key) is str for key, _ in pairs):
            self._check_keys([key for key, _ in pairs])
        return dict(pairs)

    def _check_keys(self, keys: list[object]) -> list[object]:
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


def _read_rare(code: int, data: bytes) -> Data:
    if code in ext.BYTES_KINDS:
        return data
    if code == ext.BIGINT and data:
        return int.from_bytes(data, "big", signed=True)
    if code == ext.CONSTANT and data == ext.UNDEFINED:
        return None
    if code == ext.CONSTANT and data == ext.INVALID_DATE:
        raise bad_date()
    if code == ext.REGION:
        raise PayloadError("it is a region, which Python cannot reach. Send its span itself")
    raise ValueError(f"it holds an unknown extension of type {code}")


def _list_floats(floats: Data) -> Data:
    """JavaScript has one type of number, and a whole one is an int here."""
    with np.errstate(invalid="ignore"):
        is_whole = floats == np.trunc(floats)
    if not is_whole.any():
        return floats.tolist()
    wholes = floats[is_whole]
    is_whole[is_whole] = (abs(wholes) <= _MAX_SAFE_INTEGER) & ((wholes != 0) | ~np.signbit(wholes))
    numbers = floats.astype(object)
    numbers[is_whole] = floats[is_whole].astype(np.int64)
    return numbers.tolist()


def bad_date() -> PayloadError:
    return PayloadError("it is a Date that is invalid, or outside Python's years 1 to 9999")
