"""Checks the structure of packed MessagePack in C, without building its values.

msgpack's own limit on nesting is fixed, so a value is skipped inside arrays until only `max_depth` levels are left.
"""

from __future__ import annotations

from collections import defaultdict

import msgpack

from .faults import PayloadError, too_deep

# The checks below rely on the C unpacker's fixed stack, and on its resuming within a value.
if msgpack.Unpacker.__module__ == "msgpack.fallback":
    raise ImportError("rdma_rpc needs msgpack's C extension. Install a wheel of msgpack, and unset MSGPACK_PUREPYTHON.")

# A packer or an unpacker keeps a buffer as large as its largest message, so it is reused only after small ones.
MAX_REUSED_BYTES = 2**20

# The first bytes of maps and arrays. Any other value has no members, and so needs neither check.
CONTAINER_MARKERS = frozenset([*range(0x80, 0xA0), *range(0xDC, 0xE0)])

_UNPACKER_LEVELS = 1024
_ARRAY_OF_ONE = b"\x91"
_LONGEST_ARRAY = b"\xdd\xff\xff\xff\xff"
# Below this, skipping a value a second time costs less than entering and leaving those arrays.
_TWO_PASSES_BYTES = 8192

# Taking an unpacker from a list, and putting it back after use, is safe between threads.
_idle_skippers: list[msgpack.Unpacker] = []
# A gauge stays inside the arrays, the last of which is endless. Each value that it skips is that array's next member.
_idle_gauges: defaultdict[int, list[msgpack.Unpacker]] = defaultdict(list)


def check_received(packed: bytes | memoryview, max_depth: int) -> None:
    """msgpack allocates an array at the length that it claims, so a reader must know first that the members exist."""
    length = len(packed)
    try:
        skipper = _idle_skippers.pop()
    except IndexError:
        skipper = msgpack.Unpacker(max_buffer_size=0)
    if length >= _TWO_PASSES_BYTES:
        skipper.feed(_ARRAY_OF_ONE * (_UNPACKER_LEVELS - max_depth))
    try:
        skipper.feed(packed)
        skipper.skip()
    except msgpack.StackError:
        raise too_deep(max_depth) from None
    except (ValueError, msgpack.UnpackException):
        raise PayloadError("it is malformed (it is cut short, or no MessagePack)") from None
    if skipper.read_bytes(1):
        raise PayloadError("it is malformed (bytes follow its value)")
    if length <= MAX_REUSED_BYTES:
        _idle_skippers.append(skipper)
    if length < _TWO_PASSES_BYTES and not is_within_depth(packed, max_depth):
        raise too_deep(max_depth)


def is_within_depth(packed: bytes | memoryview, max_depth: int) -> bool:
    """For one whole value."""
    idle = _idle_gauges[max_depth]
    try:
        gauge = idle.pop()
    except IndexError:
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
