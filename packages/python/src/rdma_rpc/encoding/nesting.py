"""Checks the structure of packed MessagePack in C, without building its values."""

from __future__ import annotations

from collections import defaultdict

import msgpack

# A packer or an unpacker keeps a buffer as large as its largest message, so it is reused only after small ones.
MAX_REUSED_BYTES = 2**20

_UNPACKER_LEVELS = 1024
_ARRAY_OF_ONE = b"\x91"
_LONGEST_ARRAY = b"\xdd\xff\xff\xff\xff"

# Taking an unpacker from a list, and putting it back after use, is safe between threads.
_idle_skippers: list[msgpack.Unpacker] = []
_idle_gauges: defaultdict[int, list[msgpack.Unpacker]] = defaultdict(list)


def check_whole(packed: bytes | memoryview) -> None:
    """Raises what msgpack raises unless a whole value is there.

    msgpack allocates an array at the length that it claims, so a reader must know first that the members exist.
    """
    skipper = _take(_idle_skippers) or msgpack.Unpacker(max_buffer_size=0)
    skipper.feed(packed)
    skipper.skip()
    if skipper.read_bytes(1):
        raise ValueError("bytes follow its value")
    if len(packed) <= MAX_REUSED_BYTES:
        _idle_skippers.append(skipper)


def is_within_depth(packed: bytes | memoryview, max_depth: int) -> bool:
    """For one whole value.

    msgpack's own limit is fixed. A gauge is an unpacker that stands inside an endless array, so deep that only
    `max_depth` of its levels are left, and each value that it skips is the next member of that array.
    """
    idle = _idle_gauges[max_depth]
    if (gauge := _take(idle)) is None:
        gauge = msgpack.Unpacker(max_buffer_size=0)
        gauge.feed(_ARRAY_OF_ONE * (_UNPACKER_LEVELS - max_depth - 1) + _LONGEST_ARRAY)
    try:
        gauge.feed(packed)
        gauge.skip()
    except msgpack.StackError:
        return False
    except msgpack.OutOfData:
        if len(packed) <= MAX_REUSED_BYTES:
            idle.append(gauge)
    return True


def _take(idle: list[msgpack.Unpacker]) -> msgpack.Unpacker | None:
    try:
        return idle.pop()
    except IndexError:
        return None
