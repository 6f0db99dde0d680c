"""Reads value(). msgpack builds the value in C, and calls back only for extensions unless the value needs more."""

from __future__ import annotations

import codecs
import struct

import msgpack

from ..errors import Data
from . import extensions as ext
from .binary import Body, WithAttachments, attachments_of
from .extension_reader import bad_date, read_extension
from .faults import PayloadError, find_path
from .nesting import CONTAINER_MARKERS, check_received
from .tensors import shape_bytes, unpack_header

MAX_VALUES = 2**24
MAX_OBJECTS = 2**22
_MAX_COLLISIONS = 256
_MALFORMED = (ValueError, OverflowError, LookupError, struct.error, msgpack.UnpackException)
_NEEDS_HOOKS = (PayloadError, *_MALFORMED)


def _mend_text(error: Data) -> tuple[str, int]:
    """Lone surrogates pass, and other faults become U+FFFD. It takes the whole rest, so a string costs one call."""
    rest = error.object[error.start :]
    try:
        return rest.decode(errors="surrogatepass"), len(error.object)
    except UnicodeDecodeError:
        return rest.decode(errors="replace"), len(error.object)


codecs.register_error(_MEND_TEXT := "rdma_rpc.mend", _mend_text)


def read_value(body: Body, max_depth: int) -> Data:
    """Most messages have no attachments and are too short to pass the limits, so they need no reader."""
    if not 0 < len(body) <= MAX_OBJECTS or isinstance(body, WithAttachments):
        return ValueReader(body, max_depth).read(body)
    # Each level takes a byte, and a shorter value can claim little memory.
    if len(body) > max_depth and body[0] in CONTAINER_MARKERS:
        check_received(body, max_depth)
    try:
        return msgpack.unpackb(body, ext_hook=read_extension, timestamp=3, unicode_errors=_MEND_TEXT)
    except _NEEDS_HOOKS:
        return ValueReader(body, max_depth).read_with_hooks(body)


class ValueReader:
    """Reads the values of one message, which share its attachments and its limits."""

    def __init__(self, body: Body, max_depth: int) -> None:
        self._max_depth = max_depth
        self._attachments = attachments_of(body)
        self._named: dict[int, None] = {}
        # A value takes at least a byte, so only a long head can pass the limits.
        self._is_long = len(body) > MAX_OBJECTS
        self._values = 1
        self._objects = 0
        self.max_objects = MAX_OBJECTS

    def read(self, packed: Body) -> Data:
        if not packed:
            return None
        if len(packed) > self._max_depth:
            check_received(packed, self._max_depth)
        named, counts = len(self._named), (self._values, self._objects)
        counted = self._counted if self._is_long else None
        try:
            return _unpack(packed, self._extension, list_hook=counted, object_hook=counted)
        except _NEEDS_HOOKS:
            self._values, self._objects = counts
            while len(self._named) > named:
                self._named.popitem()
        return self.read_with_hooks(packed)

    def read_with_hooks(self, packed: Body) -> Data:
        """For a value that has turned out to hold a tag, a key that is no string, or a fault."""
        self._tags = 0
        self._fault: PayloadError | None = None
        hooks = {"list_hook": self._array, "object_pairs_hook": self._map, "strict_map_key": False}
        try:
            value = _unpack(packed, self._extension_or_fault, **hooks)
        except msgpack.ExtraData:
            raise PayloadError("it is malformed (bytes follow its value)") from None
        except OverflowError:
            raise bad_date() from None
        except _MALFORMED as error:
            raise PayloadError(f"it is malformed ({str(error) or type(error).__name__})") from None
        if (fault := self._fault) is not None:
            self._fault = None
            raise fault.within(*find_path(value, fault, self._max_depth) or ())
        if self._tags:
            raise PayloadError("it is malformed (a tag is not the first member of an array)")
        return value

    def count(self, values: int, objects: int) -> None:
        """Without these limits, a message of one-byte maps could fill the heap."""
        self._values += values
        self._objects += objects
        if self._values > MAX_VALUES or self._objects > self.max_objects:
            problem = f"it holds too many values: over {MAX_VALUES:,}, or over {self.max_objects:,} objects"
            raise PayloadError(problem, is_limit=True)

    def _extension(self, code: int, data: bytes) -> Data:
        if self._is_long and code >= ext.NUMBERS:
            self.count(len(data) // ext.DTYPES[data[0]].itemsize if code == ext.NUMBERS else 0, 1)
        if code == ext.ATTACHED:
            kind, (index,) = data[0], ext.INDEX.unpack(data[1:])
            if kind in ext.BYTES_KINDS:
                return self._attachment(index).tobytes()
            return self._attachment(index).view(ext.DTYPES[ext.UINT8 if kind == ext.BLOCK else kind])
        if code == ext.ATTACHED_TENSOR:
            name, shape, end = unpack_header(data)
            return shape_bytes(self._attachment(*ext.INDEX.unpack(data[end:])), name, shape)
        return read_extension(code, data)

    def _attachment(self, index: int) -> Data:
        if index in self._named or index >= len(self._attachments):
            raise PayloadError("it names an attachment twice, or one that its message lacks")
        self._named[index] = None
        return self._attachments[index]

    def _counted(self, container: list[Data] | dict[Data, Data]) -> Data:
        self.count(len(container) * (2 if type(container) is dict else 1), 1)
        return container

    def _extension_or_fault(self, code: int, data: bytes) -> Data:
        """The first fault takes its value's place, so that its path can be found when the walk is over."""
        if code == ext.CONSTANT and data in (ext.MAP, ext.SET, ext.BARE_OBJECT):
            self._tags += 1
            return msgpack.ExtType(code, data)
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
        if not members or type(members[0]) is not msgpack.ExtType:
            return members
        self._tags -= 1
        if members[0].data == ext.SET:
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


def _unpack(packed: Body, ext_hook: object, **options: object) -> Data:
    most = min(len(packed), MAX_VALUES)
    return msgpack.unpackb(
        packed, ext_hook=ext_hook, timestamp=3, unicode_errors=_MEND_TEXT, max_array_len=most, **options
    )
