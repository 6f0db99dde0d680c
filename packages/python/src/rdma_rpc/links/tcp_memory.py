"""The one-sided operations of docs/protocol/tcp.md: this end's requests, and its answers to the peer's."""

from __future__ import annotations

import asyncio
import struct
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..errors import Code, RpcError, protocol_error
from ..memory.blocks import Span, bytes_view
from . import tcp_records as records
from .remote_memory import READ, WRITE, Key, LinkGrant, RemoteMemory, Segment
from .tcp_records import MAX_COUNT, record

_TARGET = struct.Struct("<IQ")
_COUNT = struct.Struct("<I")
_WORD = struct.Struct("<Q")
_MAX_UNANSWERED = 64

_NO_SUCH_KEY, _OUT_OF_RANGE, _NO_RIGHT, _MISALIGNED = range(1, 5)
_REFUSALS: dict[int, tuple[Code, str]] = {
    _NO_SUCH_KEY: ("PERMISSION_DENIED", "its key was withdrawn, or is of another connection"),
    _OUT_OF_RANGE: ("OUT_OF_RANGE", "the range is outside the grant"),
    _NO_RIGHT: ("PERMISSION_DENIED", "the grant lacks the right"),
    _MISALIGNED: ("INVALID_ARGUMENT", "the address is no multiple of 8"),
    5: ("FAILED_PRECONDITION", "its program has moved the memory away"),
}


class _TcpGrant(LinkGrant):
    def __init__(self, key: Key, span: Span, rights: int, table: dict[int, _TcpGrant]) -> None:
        super().__init__(key, span)
        self.rights = rights
        self._table = table

    def withdraw(self, peer_has_stopped: bool) -> None:
        if self.span is not None:
            del self._table[self.key.rkey]
        self.end()


@dataclass(slots=True)
class _Operation:
    """A chunk or an atomic. It settles with the answer to its last request."""

    future: asyncio.Future[Any]
    unanswered: int
    error: RpcError | None = None


class _Request(NamedTuple):
    operation: _Operation
    kind: int
    head: bytes
    local: memoryview | None = None


class TcpMemory(RemoteMemory):
    chunk_bytes = MAX_COUNT

    def __init__(self, can_write: Callable[[], bool], write: Callable[[bytes], None]) -> None:
        self._can_write = can_write
        self._write = write
        self._loop = asyncio.get_running_loop()
        self._grants: dict[int, _TcpGrant] = {}
        self._last_key = 0
        # Finished answers, and the target and count of reads, whose bytes are taken when they can be sent.
        self._answers: deque[bytes | tuple[int, int, int]] = deque()
        self._unsent: deque[_Request] = deque()
        self._unanswered: deque[_Request] = deque()

    async def grant(self, span: Span, rights: int, is_gift: bool) -> LinkGrant:
        while (rkey := (self._last_key + 1) % 2**32) in self._grants:
            self._last_key = rkey
        self._last_key = rkey
        grant = self._grants[rkey] = _TcpGrant(Key(rkey, span.offset), span, rights, self._grants)
        return grant

    def transfer(self, is_read: bool, segments: Sequence[Segment], total_bytes: int) -> asyncio.Future[None]:
        operation = _Operation(self._loop.create_future(), len(segments))
        for rkey, addr, local in segments:
            head = _TARGET.pack(rkey, addr) + (_COUNT.pack(local.nbytes) if is_read else b"")
            kind = records.READ if is_read else records.WRITE
            self._unsent.append(_Request(operation, kind, head, bytes_view(local).data))
        self.on_writable()
        return operation.future

    def atomic(self, key: Key, operand: int, swap: int | None) -> asyncio.Future[int]:
        operation = _Operation(self._loop.create_future(), 1)
        head = _TARGET.pack(*key) + _WORD.pack(operand) + (b"" if swap is None else _WORD.pack(swap))
        self._unsent.append(_Request(operation, records.FETCH_ADD if swap is None else records.COMPARE_SWAP, head))
        self.on_writable()
        return operation.future

    def on_record(self, kind: int, body: memoryview) -> RpcError | None:
        """Returns the error that ends the link, if any."""
        is_answer = kind in (records.RESULT, records.REFUSAL)
        error = self._on_answer(kind, body) if is_answer else self._on_request(kind, body)
        self.on_writable()
        return error

    def on_writable(self) -> None:
        """Answers and requests take turns."""
        while self._can_write():
            may_ask = bool(self._unsent) and len(self._unanswered) < _MAX_UNANSWERED
            if not may_ask and not self._answers:
                return
            if self._answers:
                answer = self._answers.popleft()
                self._write(answer if isinstance(answer, bytes) else self._read(*answer))
            if may_ask:
                self._unanswered.append(request := self._unsent.popleft())
                _, kind, head, local = request
                self._write(record(kind, head + local if kind == records.WRITE and local else head))

    def close(self, error: RpcError) -> None:
        self._answers.clear()
        for requests in self._unanswered, self._unsent:
            while requests:
                _count_answer(requests.popleft().operation, None, RpcError(error.code, error.message))

    def _on_request(self, kind: int, body: memoryview) -> RpcError | None:
        if len(self._answers) == _MAX_UNANSWERED:
            return protocol_error("it has too many requests unanswered")
        rkey, addr = _TARGET.unpack_from(body)
        rest = body[_TARGET.size :]
        if kind == records.READ:
            (count,) = _COUNT.unpack(rest)
            if not 1 <= count <= MAX_COUNT:
                return protocol_error("a read is empty or too long")
            self._answers.append((rkey, addr, count))
        elif kind == records.WRITE:
            self._answers.append(self._store(rkey, addr, rest))
        else:
            self._answers.append(self._update(rkey, addr, *(word for (word,) in _WORD.iter_unpack(rest))))
        return None

    def _read(self, rkey: int, addr: int, count: int) -> bytes:
        span = self._find(rkey, addr, count, READ)
        if isinstance(span, bytes):
            return span
        return record(records.RESULT, span.block.memory.bytes[addr : addr + count])

    def _store(self, rkey: int, addr: int, data: memoryview) -> bytes:
        span = self._find(rkey, addr, len(data), WRITE)
        if isinstance(span, bytes):
            return span
        span.block.memory.bytes[addr : addr + len(data)] = data
        return record(records.RESULT, b"")

    def _update(self, rkey: int, addr: int, operand: int, swap: int | None = None) -> bytes:
        span = self._find(rkey, addr, _WORD.size, READ | WRITE)
        if isinstance(span, bytes):
            return span
        if addr % _WORD.size != 0:
            return _refusal(_MISALIGNED)
        return record(records.RESULT, _WORD.pack(span.block.memory.atomic(addr, operand, swap)))

    def _find(self, rkey: int, addr: int, count: int, rights: int) -> Span | bytes:
        """The granted span, or else the refusal. An address is an offset into the span's memory."""
        grant = self._grants.get(rkey)
        if grant is None or (span := grant.span) is None:
            return _refusal(_NO_SUCH_KEY)
        if grant.rights & rights != rights:
            return _refusal(_NO_RIGHT)
        return span if span.offset <= addr <= span.offset + span.size - count else _refusal(_OUT_OF_RANGE)

    def _on_answer(self, kind: int, body: memoryview) -> RpcError | None:
        if not self._unanswered:
            return protocol_error("a result has no request")
        operation, asked, _, local = self._unanswered[0]
        if kind == records.REFUSAL:
            code, why = _REFUSALS.get(body[0], ("UNKNOWN", f"its reason is {body[0]}"))
            _count_answer(operation, None, RpcError(code, f"The peer refused access to its memory: {why}."))
        elif len(body) != (_WORD.size if local is None else len(local) if asked == records.READ else 0):
            return protocol_error("a result does not fit its request")
        else:
            if local is not None and asked == records.READ:
                local[:] = body
            _count_answer(operation, _WORD.unpack(body)[0] if local is None else None, None)
        self._unanswered.popleft()
        return None


def _refusal(reason: int) -> bytes:
    return record(records.REFUSAL, bytes([reason]))


def _count_answer(operation: _Operation, result: int | None, error: RpcError | None) -> None:
    operation.error = operation.error or error
    operation.unanswered -= 1
    if operation.unanswered > 0:
        return
    if operation.error is None:
        operation.future.set_result(result)
    else:
        operation.future.set_exception(operation.error)
