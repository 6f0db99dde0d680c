"""The records of docs/protocol/tcp.md."""

from __future__ import annotations

import struct

# The type in the low byte, and above it the length of the body.
RECORD = struct.Struct("<I")
BATCH, READ, WRITE, FETCH_ADD, COMPARE_SWAP, RESULT, REFUSAL = range(1, 8)
# One type for each slot.
SEGMENTS = range(8, 13)
MAX_COUNT = 262_144
LENGTHS = {
    BATCH: range(1, 65_537),
    READ: range(16, 17),
    WRITE: range(13, MAX_COUNT + 13),
    FETCH_ADD: range(20, 21),
    COMPARE_SWAP: range(28, 29),
    RESULT: range(MAX_COUNT + 1),
    REFUSAL: range(1, 2),
    **dict.fromkeys(SEGMENTS, range(1, 2**20 + 1)),
}


def record(kind: int, body: bytes | memoryview) -> bytes:
    return RECORD.pack(len(body) << 8 | kind) + body
