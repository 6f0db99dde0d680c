"""The MessagePack extensions of value(), as docs/protocol/encodings.md numbers them."""

from __future__ import annotations

import struct
from datetime import UTC, datetime

import numpy as np

CONSTANT, BIGINT, LATIN1, UTF16, NUMBERS, REGION, ATTACHED, TENSOR, ATTACHED_TENSOR = range(9)

# The constants. The last three are tags, which say what the rest of their array becomes.
UNDEFINED, INVALID_DATE, MAP, SET, BARE_OBJECT = (bytes([number]) for number in range(5))

# The binary kinds.
BYTES_KINDS = (11, 12, 13)
BLOCK, UINT8, CLAMPED = 14, 16, 17
NUMBERS_KINDS = (16, 19, 22, 24)
DTYPES: dict[int, np.dtype[np.generic]] = {
    kind: np.dtype(code)
    for kind, code in enumerate(["u1", "u1", "i1", "u2", "i2", "u4", "i4", "f4", "f8", "u8", "i8", "f2"], UINT8)
}

INDEX = struct.Struct("<I")
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
