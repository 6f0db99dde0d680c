"""The spans of docs/protocol/frames.md. They move ahead of their message."""

from __future__ import annotations

import asyncio
import struct
from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import partial
from traceback import clear_frames
from typing import NamedTuple, cast

from ..encoding.binary import Attachment, Body, attach, attachments_of, size_of
from ..errors import RpcError, protocol_error
from ..links.link import Link
from ..links.remote_memory import READ, WRITE, Key
from ..wire import frames
from ..wire.fields import Fields, encode_fields, error_fields
from ..wire.outbox import Outbox
from .blocks import ALIGNMENT, Block, Span
from .connection_memory import ConnectionMemory
from .grants import MAX_GRANTS, OwnGrant, OwnGrants
from .intake import Intake, IntakeQuota
from .move import Moved
from .region import Granted

_ENTRY = struct.Struct("<III")
_NO_SHORTCUT, _KEEP, _TAKE_BACK = range(3)


class OutgoingSpans:
    def __init__(self, link: Link, outbox: Outbox, grants: OwnGrants) -> None:
        self._link = link
        self._outbox = outbox
        self._grants = grants
        # The serial number and the answer, by call id.
        self._offers: dict[int, tuple[int, asyncio.Future[RpcError | None]]] = {}
        self._serial = 0
        self._closed_by: RpcError | None = None

    async def offer(self, call_id: int, attachments: Sequence[Attachment]) -> None:
        """Once this returns, the message must follow at once, with the flag for spans."""
        if self._closed_by is not None:
            raise copy(self._closed_by)
        try:
            entries = await self._grant([cast(Moved, moved).take() for moved in attachments])
        except BaseException as error:
            # Otherwise the blocks would stay taken for as long as anything holds the error.
            clear_frames(error.__traceback__)
            raise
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
            raise copy(refusal)

    def on_answer(self, kind: int, serial: int, call_id: int, body: Body) -> None:
        """It can cross the withdrawal of its offer."""
        expected, answer = self._offers.get(call_id, (None, None))
        if serial == expected and answer is not None and not answer.done():
            answer.set_result(None if kind == frames.TAKEN else Fields(body).error())

    def close(self, error: RpcError) -> None:
        self._closed_by = error
        for _, answer in self._offers.values():
            if not answer.done():
                answer.set_result(error)

    async def _grant(self, spans: list[Span]) -> bytes:
        grants: list[OwnGrant] = []
        entries = []
        try:
            for span in spans:
                shortcut, origin = self._shortcut(span)
                is_gift = shortcut == _KEEP
                grants.append(await self._grants.open(span, READ | WRITE if is_gift else READ, is_gift))
                entries.append(_ENTRY.pack(grants[-1].id, shortcut, origin))
        except BaseException:
            for grant in grants:
                grant.start_revoking()
            raise
        for grant in grants:
            # The peer ends an offered grant unasked.
            grant.is_revoked = True
        return b"".join(entries)

    def _shortcut(self, span: Span) -> tuple[int, int]:
        """A third process's memory is copied: its owner knows only this borrower."""
        block = span.block
        if block.origin is not None:
            giver, grant_id = block.origin
            if giver is self._link and span.size == block.size:
                return _TAKE_BACK, grant_id
        elif self._link.memory.is_shared and span.offset % ALIGNMENT == 0:
            return _KEEP, 0
        return _NO_SHORTCUT, 0


class _Offered(NamedTuple):
    granted: Granted
    shortcut: int
    origin: int


@dataclass
class _Fetch:
    """One offer on its way into blocks."""

    serial: int
    spans: list[_Offered]
    unkept: set[Granted]
    """The grants that end with the fetch. That of a kept block ends with the block."""
    task: asyncio.Task[None] = field(init=False)
    blocks: list[Block] | None = None
    reserved_bytes: int = 0


class IncomingSpans:
    def __init__(self, link: Link, outbox: Outbox, intake: Intake, memory: ConnectionMemory) -> None:
        self._link = link
        self._outbox = outbox
        self._quota = IntakeQuota(intake)
        self._memory = memory
        self._offers: dict[int, _Fetch] = {}

    def on_offer(self, serial: int, call_id: int, body: Body) -> None:
        if not body or len(body) % _ENTRY.size != 0 or call_id in self._offers:
            raise protocol_error("an offer of spans is malformed, or the second of its call")
        if len(self._offers) == MAX_GRANTS:
            raise protocol_error("it leaves too many offers open")
        claim = self._memory.theirs.claim_offered
        spans = [_Offered(claim(grant_id), shortcut, origin) for grant_id, shortcut, origin in _ENTRY.iter_unpack(body)]
        fetch = self._offers[call_id] = _Fetch(serial, spans, {span.granted for span in spans})
        fetch.task = self._link.loop.create_task(self._answer(call_id, fetch))

    def on_withdraw(self, call_id: int) -> None:
        if fetch := self._offers.get(call_id):
            self._end_offer(call_id)
            fetch.blocks = None
            fetch.task.cancel()
            self._finish_grants(fetch)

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
        try:
            fetch.blocks = await self._fetch(fetch)
        except RpcError as error:
            self._end_offer(call_id)
            self._outbox.add(frames.DECLINED, call_id, encode_fields(error_fields(error)), 0, fetch.serial)
        else:
            self._outbox.add(frames.TAKEN, call_id, b"", 0, fetch.serial)
        self._finish_grants(fetch)
        self._outbox.flush()

    async def _fetch(self, fetch: _Fetch) -> list[Block]:
        blocks = {span.granted: block for span in fetch.spans if (block := self._take_shortcut(span, fetch))}
        if missing := [span.granted for span in fetch.spans if span.granted not in blocks]:
            sizes = [granted.size for granted in missing]
            blocks |= zip(missing, await self._quota.reserve(sizes), strict=True)
            fetch.reserved_bytes = sum(sizes)
            remotes = [(granted, 0, granted.size) for granted in missing]
            await self._memory.transfers.move(True, remotes, [blocks[it].view() for it in missing], sum(sizes))
        return [blocks[span.granted] for span in fetch.spans]

    def _take_shortcut(self, span: _Offered, fetch: _Fetch) -> Block | None:
        granted = span.granted
        if span.shortcut == _TAKE_BACK:
            gift = self._memory.ours.find(span.origin)
            if gift is not None and gift.is_gift and gift.size == granted.size and gift.held.span is not None:
                return gift.held.span.to_block()
        elif span.shortcut == _KEEP and self._link.memory.is_shared:
            finish = partial(self._memory.theirs.finish, granted)
            block = self._link.memory.keep(Key(granted.rkey, granted.addr), granted.size, finish)
            block.origin = self._link, granted.id
            fetch.unkept.remove(granted)
            return block
        return None

    def _end_offer(self, call_id: int) -> None:
        self._quota.free(self._offers.pop(call_id).reserved_bytes)

    def _finish_grants(self, fetch: _Fetch) -> None:
        while fetch.unkept:
            self._memory.theirs.finish(fetch.unkept.pop())
