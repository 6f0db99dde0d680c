"""What the writer and the reader of value() share."""

from __future__ import annotations

import struct
from datetime import UTC, datetime

import numpy as np

MARK = 0xC1
HEADER = struct.Struct("<II")
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MAX_SAFE_INTEGER = 2**53

CONTAINER, UNDEFINED, NEGATIVE_ZERO, BIGINT, UTF16, DATE, MAP, SET, OBJECT, BARE_OBJECT, REGION = range(11)
BYTES_KINDS = (11, 12, 13)
SPAN = 14
UINT8, CLAMPED = 16, 17

DTYPES: dict[int, np.dtype[np.generic]] = {
    kind: np.dtype(code)
    for kind, code in enumerate(["u1", "u1", "i1", "u2", "i2", "u4", "i4", "f4", "f8", "u8", "i8", "f2"], UINT8)
}
