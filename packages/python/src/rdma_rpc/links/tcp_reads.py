"""The records of docs/protocol/tcp.md, and its one-sided operations. This end asks for reads, and grants only those."""

from __future__ import annotations

import asyncio
import struct
from collections import deque
from collections.abc import Callable

from ..errors import RpcError, protocol_error
from ..memory.blocks import Span
from .link import Key

RECORD = struct.Struct("<I")
BATCH, _READ, _WRITE, _FETCH_AND_ADD, _COMPARE_AND_SWAP, _RESULT, _REFUSAL = range(1, 8)
# One type for each slot.
SEGMENTS = range(8, 13)
_MAX_COUNT = 262_144
LENGTHS = {
    BATCH: range(1, 65_537),
    _READ: range(16, 17),
    _WRITE: range(13, _MAX_COUNT + 13),
    _FETCH_AND_ADD: range(20, 21),
    _COMPARE_AND_SWAP: range(28, 29),
    _RESULT: range(_MAX_COUNT + 1),
    _REFUSAL: range(1, 2),
    **dict.fromkeys(SEGMENTS, range(1, 2**20 + 1)),
}
_REQUEST = struct.Struct("<IQI")
_NO_SUCH_KEY, _OUT_OF_RANGE, _NO_RIGHT = b"\1", b"\2", b"\3"
_MAX_UNANSWERED = 64


def record(kind: int, body: bytes | memoryview) -> bytes:
    return RECORD.pack(len(body) << 8 | kind) + body


class TcpReads:
    def __init__(self, try_write: Callable[[bytes], bool]) -> None:
        self._try_write = try_write
        self._grants: dict[int, memoryview] = {}
        self._last_key = 0
        # The peer's, as the key, the address and the count, which is 0 for anything but a read.
        self._requests: deque[tuple[int, int, int]] = deque()
        self._unsent = b""
        self._sinks: deque[memoryview] = deque()
        self._answered = asyncio.Event()
        self._refusal: RpcError | None = None
        self._closed_by: RpcError | None = None

    def grant(self, span: Span) -> Key:
        while (key := (self._last_key + 1) % 2**32) in self._grants:
            self._last_key = key
        self._last_key = key
        self._grants[key] = span.view()
        return Key(key, 0)

    def end_grant(self, key: Key) -> None:
        del self._grants[key.rkey]

    async def read(self, key: Key, into: memoryview) -> None:
        if self._closed_by is None:
            for start in range(0, len(into), _MAX_COUNT):
                self._sinks.append(sink := into[start : start + _MAX_COUNT])
                self._unsent += record(_READ, _REQUEST.pack(key.rkey, (key.addr + start) % 2**64, len(sink)))
            self._answered.clear()
            self.on_writable()
            await self._answered.wait()
        error, self._refusal = self._closed_by or self._refusal, None
        if error is not None:
            raise RpcError(error.code, error.message)

    def on_record(self, kind: int, body: memoryview) -> RpcError | None:
        """Returns the error that ends the link, if any."""
        if kind in (_RESULT, _REFUSAL):
            return self._on_answer(kind, body)
        rkey, addr, count = _REQUEST.unpack(body) if kind == _READ else (RECORD.unpack_from(body)[0], 0, 0)
        if (kind == _READ and not 1 <= count <= _MAX_COUNT) or len(self._requests) == _MAX_UNANSWERED:
            return protocol_error("a read is too long, or it has too many requests unanswered")
        self._requests.append((rkey, addr, count))
        self.on_writable()
        return None

    def on_writable(self) -> None:
        if self._unsent and self._try_write(self._unsent):
            self._unsent = b""
        while self._requests and self._try_write(self._answer(*self._requests[0])):
            self._requests.popleft()

    def close(self, error: RpcError) -> None:
        self._closed_by = error
        self._grants.clear()
        self._sinks.clear()
        self._answered.set()

    def _answer(self, rkey: int, addr: int, count: int) -> bytes:
        granted = self._grants.get(rkey)
        if granted is None or count == 0:
            return record(_REFUSAL, _NO_SUCH_KEY if granted is None else _NO_RIGHT)
        if addr + count > len(granted):
            return record(_REFUSAL, _OUT_OF_RANGE)
        return record(_RESULT, granted[addr : addr + count])

    def _on_answer(self, kind: int, body: memoryview) -> RpcError | None:
        if not self._sinks or (kind == _RESULT and len(body) != len(self._sinks[0])):
            return protocol_error("a result fits no request")
        sink = self._sinks.popleft()
        if kind == _RESULT:
            sink[:] = body
        else:
            self._refusal = RpcError(
                "FAILED_PRECONDITION", f"The peer refused to let a span be read (reason {body[0]})."
            )
        if not self._sinks:
            self._answered.set()
        return None
