"""Reads value(). msgpack builds the value in C, and calls back only for extensions unless the value needs more."""

from __future__ import annotations

import struct
from collections.abc import Sequence

import msgpack

from ..errors import Data
from . import extensions as ext
from .binary import Array, Body, WithAttachments, attachments_of
from .extension_reader import bad_date, read_extension
from .faults import PayloadError, find_path
from .nesting import CONTAINER_MARKERS, check_received
from .tensors import shape_bytes, unpack_header

MAX_VALUES = 2**24
MAX_OBJECTS = 2**22
_MAX_COLLISIONS = 256
_MALFORMED = (ValueError, OverflowError, LookupError, struct.error, msgpack.UnpackException)
_NEEDS_HOOKS = (PayloadError, *_MALFORMED)


def read_value(body: Body, max_depth: int) -> Data:
    length = len(body)
    if length == 0 or length > MAX_OBJECTS or isinstance(body, WithAttachments):
        return ValueReader(length, max_depth, attachments_of(body)).read(body)
    # Each level takes a byte, and a value this short can claim little memory.
    if length > max_depth and body[0] in CONTAINER_MARKERS:
        check_received(body, max_depth)
    try:
        return msgpack.unpackb(body, ext_hook=read_extension, timestamp=3, unicode_errors="surrogatepass")
    except _NEEDS_HOOKS:
        pass
    if body[0] not in CONTAINER_MARKERS:
        # The check explains a fault better than msgpack does.
        check_received(body, max_depth)
    return ValueReader(length, max_depth).read_with_hooks(body)


class _Tag:
    """Stands for a tag until its array is complete."""

    def __init__(self, constant: bytes) -> None:
        self.constant = constant


class ValueReader:
    """Reads the values of one message, which share its attachments and its limits."""

    def __init__(self, head_bytes: int, max_depth: int, attachments: Sequence[Array] = ()) -> None:
        self._max_depth = max_depth
        self._attachments = attachments
        self._named: dict[int, None] = {}
        # A value takes at least a byte, so only a long head can pass the limits.
        self._is_long = head_bytes > MAX_OBJECTS
        self._values = 1
        self._objects = 0
        self.max_objects = MAX_OBJECTS

    def read(self, packed: Body) -> Data:
        if not packed:
            return None
        if len(packed) > self._max_depth:
            check_received(packed, self._max_depth)
        before = self._progress()
        counted = self._counted if self._is_long else None
        try:
            return _unpack(packed, self._extension, "surrogatepass", list_hook=counted, object_hook=counted)
        except _NEEDS_HOOKS:
            self._rewind(*before)
        return self.read_with_hooks(packed)

    def read_with_hooks(self, packed: Body) -> Data:
        """For a checked value that has turned out to hold a tag, a key that is no string, or a fault."""
        before = self._progress()
        try:
            try:
                return self._unpack_with_hooks(packed, "surrogatepass")
            except UnicodeDecodeError:
                self._rewind(*before)
                return self._unpack_with_hooks(packed, "replace")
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

    def _progress(self) -> tuple[int, int, int]:
        return len(self._named), self._values, self._objects

    def _rewind(self, named: int, values: int, objects: int) -> None:
        self._values, self._objects = values, objects
        while len(self._named) > named:
            self._named.popitem()

    def _extension(self, code: int, data: bytes) -> Data:
        if self._is_long and code >= ext.NUMBERS:
            self.count(len(data) // ext.DTYPES[data[0]].itemsize if code == ext.NUMBERS else 0, 1)
        if code == ext.ATTACHED:
            kind, index = ext.KIND_AND_INDEX.unpack(data)
            if kind in ext.BYTES_KINDS:
                return self._attachment(index).tobytes()
            return self._attachment(index).view(ext.DTYPES[ext.UINT8 if kind == ext.BLOCK else kind])
        if code == ext.ATTACHED_TENSOR:
            name, shape, end = unpack_header(data)
            return shape_bytes(self._attachment(*ext.INDEX.unpack(data[end:])), name, shape)
        return read_extension(code, data)

    def _attachment(self, index: int) -> Array:
        if index in self._named or index >= len(self._attachments):
            raise PayloadError("it names an attachment twice, or one that its message lacks")
        self._named[index] = None
        return self._attachments[index]

    def _counted(self, container: list[Data] | dict[Data, Data]) -> Data:
        self.count(len(container) * (2 if type(container) is dict else 1), 1)
        return container

    def _unpack_with_hooks(self, packed: Body, unicode_errors: str) -> Data:
        self._tags = 0
        self._fault: PayloadError | None = None
        hooks = {"list_hook": self._array, "object_pairs_hook": self._map, "strict_map_key": False}
        value = _unpack(packed, self._extension_or_fault, unicode_errors, **hooks)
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


def _unpack(packed: Body, ext_hook: object, unicode_errors: str, **options: object) -> Data:
    most = min(len(packed), MAX_VALUES)
    return msgpack.unpackb(
        packed, ext_hook=ext_hook, timestamp=3, unicode_errors=unicode_errors, max_array_len=most, **options
    )
