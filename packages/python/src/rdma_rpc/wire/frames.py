from __future__ import annotations

import struct
from collections.abc import Callable
from typing import Final, TypeAlias

from ..encoding.binary import Body

# The length of the body, the type, the flags, the method id and the call id.
HEADER = struct.Struct("<IBBHI")
HEADER_BYTES: Final = 12
# A message's own header, the number of its attachments, and their total length.
BEGIN_BODY = struct.Struct("<IBBHIII")
U32 = struct.Struct("<I")

# Takes the type, the flags, the method id, the call id and the body. Whatever it raises costs the peer its connection.
OnFrame: TypeAlias = Callable[[int, int, int, int, Body], None]

CALL: Final = 1
REPLY: Final = 2
ERROR: Final = 3
CANCEL: Final = 4
METADATA: Final = 5
ITEM: Final = 7
END: Final = 8
STOP: Final = 9
ONEWAY: Final = 10
CREDIT: Final = 16
BIND: Final = 17
GRANT: Final = 18
REVOKE: Final = 19
REVOKED: Final = 20
SPANS: Final = 21
TAKEN: Final = 22
DECLINED: Final = 23
WITHDRAW: Final = 24
DESCRIBED: Final = 25
HELLO: Final = 32
WELCOME: Final = 33
READY: Final = 34
PROBE: Final = 35
OFFER: Final = 36
PING: Final = 37
PONG: Final = 38
HEALTH: Final = 39
DRAIN: Final = 40
DRAINED: Final = 41
GOODBYE: Final = 42
BEGIN: Final = 64
SEGMENT: Final = 65
ABORT: Final = 66
FIRST_OPTIONAL: Final = 128

# The flags of a call, an error and a cancel.
HAS_OPTIONS: Final = 1
NEVER_RAN: Final = 1
DEADLINE_PASSED: Final = 1
# Of a call, a one-way message, a reply and an item.
HAS_SPANS: Final = 2

SLOTS: Final = 5
