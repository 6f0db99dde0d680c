"""The spans of docs/protocol/frames.md. They move ahead of their message."""

from __future__ import annotations

import asyncio
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple, cast

from ..encoding.binary import Attachment, Body, attach, attachments_of, size_of
from ..errors import RpcError, exhausted, protocol_error
from ..links.link import Key, Link
from ..wire import frames
from ..wire.fields import Fields, encode_fields, error_fields
from ..wire.outbox import Outbox
from .blocks import ALIGNMENT, Block, Span
from .intake import Intake, IntakeQuota
from .move import Moved

_GRANT = struct.Struct("<QQIB3x")
_ENTRY = struct.Struct("<III")
_READ, _READ_AND_WRITE = 1, 3
_NO_SHORTCUT, _KEEP, _TAKE_BACK = range(3)
_MAX_GRANTS = 65_536
_CHUNK_BYTES = 2**20


class _OwnGrant(NamedTuple):
    key: Key
    span: Span
    is_gift: bool


class OutgoingSpans:
    def __init__(self, link: Link, outbox: Outbox) -> None:
        self._link = link
        self._outbox = outbox
        self._grants: dict[int, _OwnGrant] = {}
        # The serial number and the answer, by call id.
        self._offers: dict[int, tuple[int, asyncio.Future[RpcError | None]]] = {}
        self._last_id = 0
        self._serial = 0
        self._closed_by: RpcError | None = None

    async def offer(self, call_id: int, attachments: Sequence[Attachment]) -> None:
        """Once this returns, the message must follow at once, with the flag for spans."""
        if self._closed_by is not None:
            raise self._closed_by
        entries = self._grant([cast(Moved, moved).take() for moved in attachments])
        serial = self._serial = (self._serial + 1) & 0xFFFF
        answer: asyncio.Future[RpcError | None] = self._link.loop.create_future()
        self._offers[call_id] = serial, answer
        self._outbox.add(frames.SPANS, call_id, entries, 0, serial)
        self._outbox.flush()
        try:
            refusal = await answer
        except asyncio.CancelledError:
            self._outbox.post(frames.WITHDRAW, call_id, method_id=serial)
            raise
        finally:
            self._offers.pop(call_id, None)
        if refusal is not None:
            raise refusal

    def on_answer(self, kind: int, serial: int, call_id: int, body: Body) -> None:
        """It can cross the withdrawal of its offer."""
        expected, answer = self._offers.get(call_id, (None, None))
        if serial == expected and answer is not None and not answer.done():
            answer.set_result(None if kind == frames.TAKEN else Fields(body).error())

    def on_revoked(self, grant_id: int) -> None:
        grant = self._grants.pop(grant_id, None)
        if grant is None:
            raise protocol_error("it ended a grant that is not open")
        self._link.end_grant(grant.key)

    def take_back(self, grant_id: int, size: int) -> Block | None:
        """A gift that the peer moves back."""
        grant = self._grants.get(grant_id)
        if grant is None or not grant.is_gift or grant.span.size != size:
            return None
        return grant.span.to_block()

    def close(self, error: RpcError) -> None:
        """The link keeps the memory for as long as the peer can reach it."""
        self._closed_by = error
        self._grants.clear()
        for _, answer in self._offers.values():
            if not answer.done():
                answer.set_result(error)

    def _grant(self, spans: list[Span]) -> bytes:
        if len(self._grants) + len(spans) > _MAX_GRANTS:
            raise exhausted(f"The peer holds its limit of {_MAX_GRANTS:,} moved blocks. It must release some.")
        shortcuts = [self._shortcut(span) for span in spans]
        grants: list[_OwnGrant] = []
        try:
            for span, (shortcut, _) in zip(spans, shortcuts, strict=True):
                grants.append(_OwnGrant(self._link.grant(span, shortcut == _KEEP), span, shortcut == _KEEP))
        except RpcError:
            for grant in grants:
                self._link.end_grant(grant.key)
            raise
        entries = []
        for grant, (shortcut, origin) in zip(grants, shortcuts, strict=True):
            grant_id = self._next_id()
            self._grants[grant_id] = grant
            access = _READ_AND_WRITE if grant.is_gift else _READ
            self._outbox.add(
                frames.GRANT, grant_id, _GRANT.pack(grant.key.addr, grant.span.size, grant.key.rkey, access)
            )
            entries.append(_ENTRY.pack(grant_id, shortcut, origin))
        return b"".join(entries)

    def _shortcut(self, span: Span) -> tuple[int, int]:
        """A third process's memory is copied: its owner knows only this borrower."""
        block = span.block
        if block.origin is not None:
            giver, grant_id = block.origin
            if giver is self._link and span.size == block.size:
                return _TAKE_BACK, grant_id
        elif self._link.shares_memory and span.offset % ALIGNMENT == 0:
            return _KEEP, 0
        return _NO_SHORTCUT, 0

    def _next_id(self) -> int:
        while True:
            self._last_id = self._last_id % 2**30 + 1
            if self._last_id not in self._grants:
                return self._last_id


class _Offered(NamedTuple):
    grant_id: int
    key: Key
    size: int
    shortcut: int
    origin: int


@dataclass
class _Fetch:
    """One offer on its way into blocks."""

    serial: int
    spans: list[_Offered]
    task: asyncio.Task[None] = field(init=False)
    blocks: list[Block] | None = None
    reserved_bytes: int = 0
    is_waiting: bool = False
    is_abandoned: bool = False


class IncomingSpans:
    def __init__(self, link: Link, outbox: Outbox, intake: Intake, outgoing: OutgoingSpans) -> None:
        self._link = link
        self._outbox = outbox
        self._quota = IntakeQuota(intake)
        self._outgoing = outgoing
        # The key and the size, or None once an offer has named it.
        self._grants: dict[int, tuple[Key, int] | None] = {}
        self._offers: dict[int, _Fetch] = {}
        self._reading = asyncio.Lock()

    def on_grant(self, grant_id: int, body: Body) -> None:
        if len(body) < _GRANT.size or grant_id in self._grants or len(self._grants) == _MAX_GRANTS:
            raise protocol_error("a grant is too short, open already or one too many")
        addr, size, rkey, _ = _GRANT.unpack_from(body)
        self._grants[grant_id] = Key(rkey, addr), size

    def on_revoke(self, grant_id: int) -> None:
        """This end reaches into no grant but an offered one, which gets no `revoke`."""
        if self._grants.get(grant_id) is None:
            raise protocol_error("it revoked a grant that is not open")
        self._finish(grant_id)

    def on_offer(self, serial: int, call_id: int, body: Body) -> None:
        if not body or len(body) % _ENTRY.size != 0 or call_id in self._offers:
            raise protocol_error("an offer of spans is malformed, or the second of its call")
        spans = []
        for grant_id, shortcut, origin in _ENTRY.iter_unpack(body):
            if (grant := self._grants.get(grant_id)) is None:
                raise protocol_error("it offered a grant that is not open")
            self._grants[grant_id] = None
            spans.append(_Offered(grant_id, *grant, shortcut, origin))
        if len(self._offers) == _MAX_GRANTS:
            raise protocol_error("it leaves too many offers open")
        fetch = self._offers[call_id] = _Fetch(serial, spans)
        fetch.task = self._link.loop.create_task(self._answer(call_id, fetch))

    def on_withdraw(self, call_id: int) -> None:
        """A read that is under way is not interrupted, since the grant must outlast it."""
        if fetch := self._offers.get(call_id):
            self._end_offer(call_id)
            fetch.is_abandoned = True
            fetch.blocks = None
            if fetch.is_waiting:
                fetch.task.cancel()

    def attach(self, call_id: int, body: Body) -> Body:
        """For a frame with the flag for spans."""
        fetch = self._offers.get(call_id)
        if fetch is None or fetch.blocks is None:
            raise protocol_error("it sent a message before its spans were taken")
        self._end_offer(call_id)
        blocks, fetch.blocks = fetch.blocks, None
        spans = [block.view() for block in blocks]
        unplaced = iter(spans)
        attachments = [next(unplaced, None) if array is None else array for array in attachments_of(body)]
        return attach(body, attachments, spans, size_of(body) - len(body))

    def close(self) -> None:
        for call_id in list(self._offers):
            self.on_withdraw(call_id)

    async def _answer(self, call_id: int, fetch: _Fetch) -> None:
        unfinished = {span.grant_id for span in fetch.spans}
        try:
            blocks = await self._fetch(fetch, unfinished)
        except RpcError as error:
            if not fetch.is_abandoned:
                self._end_offer(call_id)
                self._outbox.post(frames.DECLINED, call_id, encode_fields(error_fields(error)), 0, fetch.serial)
            return
        finally:
            for grant_id in unfinished:
                self._finish(grant_id)
        if not fetch.is_abandoned:
            fetch.blocks = blocks
            self._outbox.add(frames.TAKEN, call_id, b"", 0, fetch.serial)
            self._outbox.flush()

    async def _fetch(self, fetch: _Fetch, unfinished: set[int]) -> list[Block]:
        if fetch.is_abandoned:
            return []
        blocks: dict[_Offered, Block] = {}
        for span in fetch.spans:
            if span.shortcut == _TAKE_BACK and (own := self._outgoing.take_back(span.origin, span.size)):
                blocks[span] = own
            elif span.shortcut == _KEEP and self._link.shares_memory:
                blocks[span] = self._link.keep(span.key, span.size, partial(self._finish, span.grant_id))
                blocks[span].origin = self._link, span.grant_id
                unfinished.remove(span.grant_id)
        if missing := [span for span in fetch.spans if span not in blocks]:
            sizes = [span.size for span in missing]
            fetch.is_waiting = True
            blocks |= zip(missing, await self._quota.reserve(sizes), strict=True)
            fetch.is_waiting = False
            fetch.reserved_bytes = sum(sizes)
        for span in missing:
            for start in range(0, span.size, _CHUNK_BYTES):
                async with self._reading:
                    if fetch.is_abandoned:
                        return []
                    into = blocks[span].view()[start : start + _CHUNK_BYTES].data
                    await self._link.read(Key(span.key.rkey, (span.key.addr + start) % 2**64), into)
        return [blocks[span] for span in fetch.spans]

    def _end_offer(self, call_id: int) -> None:
        self._quota.free(self._offers.pop(call_id).reserved_bytes)

    def _finish(self, grant_id: int) -> None:
        del self._grants[grant_id]
        self._outbox.post(frames.REVOKED, grant_id)
