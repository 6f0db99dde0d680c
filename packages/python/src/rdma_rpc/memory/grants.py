"""The grants of docs/protocol/frames.md: those that this end has made on a connection, and those of the peer."""

from __future__ import annotations

import asyncio
import struct

from ..encoding.binary import Body
from ..errors import RpcError, exhausted, log, protocol_error
from ..links.link import Link
from ..links.remote_memory import LinkGrant
from ..wire import frames
from ..wire.outbox import Outbox
from .blocks import Span
from .region import ACCESSES, Granted

MAX_GRANTS = 65_536
# The address, the length, the rkey and the rights.
_GRANT = struct.Struct("<QQIB3x")


class OwnGrant(Granted):
    is_ours = True

    def __init__(self, table: OwnGrants, grant_id: int, held: LinkGrant, size: int, rights: int, is_gift: bool) -> None:
        super().__init__(grant_id, held.key.rkey, held.key.addr, size, rights)
        self.held = held
        self.is_gift = is_gift
        """Whether the peer may keep the memory."""
        self._table = table
        self._timer: asyncio.TimerHandle | None = None

    async def revoke(self) -> None:
        self.start_revoking()
        await self.held.ended.wait()

    def start_revoking(self) -> None:
        """It asks first, because a peer that touches an invalid key loses its queue pair."""
        if not self.is_revoked:
            self.is_revoked = True
            self._table.outbox.post(frames.REVOKE, self.id)
            self._timer = self._table.link.loop.call_later(self._table.revoke_timeout, self._force)

    def withdraw(self, peer_has_stopped: bool) -> None:
        self.is_revoked = True
        if self._timer is not None:
            self._timer.cancel()
        self.held.withdraw(peer_has_stopped)

    def _force(self) -> None:
        log.warning(
            "%s has not answered a revocation in %s s (revoke_timeout). Invalidating its key. "
            "Over shm there is no key, so the memory stays taken until the peer answers.",
            self._table.link.address,
            self._table.revoke_timeout,
        )
        self.withdraw(peer_has_stopped=False)


class OwnGrants:
    """A grant stays listed until the peer has acknowledged its end."""

    def __init__(self, link: Link, outbox: Outbox, revoke_timeout: float) -> None:
        self.link = link
        self.outbox = outbox
        self.revoke_timeout = revoke_timeout
        self._open: dict[int, OwnGrant] = {}
        self._opening = 0
        self._last_id = 0
        self._closed_by: RpcError | None = None

    def find(self, grant_id: int) -> OwnGrant | None:
        return self._open.get(grant_id)

    async def open(self, span: Span, rights: int, is_gift: bool = False) -> OwnGrant:
        """The peer can use the grant only after a message that names it, so its frame is not flushed."""
        self._check_open()
        if len(self._open) + self._opening >= MAX_GRANTS:
            limit = f"The connection has its limit of {MAX_GRANTS:,} grants, spans under way and moved blocks"
            raise exhausted(f"{limit}. Revoke some, or have the peer release some.")
        self._opening += 1
        try:
            held = await self.link.memory.grant(span, rights, is_gift)
        finally:
            self._opening -= 1
        if self._closed_by is not None:
            held.withdraw(peer_has_stopped=True)
        self._check_open()
        grant = OwnGrant(self, self._next_id(), held, span.size, rights, is_gift)
        self._open[grant.id] = grant
        self.outbox.add(frames.GRANT, grant.id, _GRANT.pack(grant.addr, grant.size, grant.rkey, rights))
        return grant

    def on_revoked(self, grant_id: int) -> None:
        grant = self._open.get(grant_id)
        if grant is None or not grant.is_revoked:
            raise protocol_error("it acknowledged a revocation that was never asked for")
        del self._open[grant_id]
        grant.withdraw(peer_has_stopped=True)

    def close(self, error: RpcError) -> None:
        """The link keeps the memory for as long as the peer can reach it."""
        self._closed_by = error
        while self._open:
            self._open.popitem()[1].withdraw(peer_has_stopped=False)

    def _check_open(self) -> None:
        # The error is a new one each time, because a stored one would keep its callers' arrays in its traceback.
        if self._closed_by is not None:
            raise RpcError(self._closed_by.code, self._closed_by.message)

    def _next_id(self) -> int:
        while True:
            self._last_id = self._last_id % 2**30 + 1
            if self._last_id not in self._open:
                return self._last_id


class PeerGrants:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._open: dict[int, Granted] = {}
        # For each grant in use, how many of this end's operations may still touch it.
        self._users: dict[Granted, int] = {}
        self._offered: set[Granted] = set()

    def find(self, grant_id: int) -> Granted | None:
        return self._open.get(grant_id)

    def on_grant(self, grant_id: int, body: Body) -> None:
        if len(body) < _GRANT.size or grant_id in self._open or len(self._open) == MAX_GRANTS:
            raise protocol_error("a grant is too short, open already or one too many")
        addr, size, rkey, rights = _GRANT.unpack_from(body)
        if rights not in ACCESSES or size >= 2**53 or addr + size >= 2**64:
            raise protocol_error("a grant is malformed")
        self._open[grant_id] = Granted(grant_id, rkey, addr, size, rights)

    def on_revoke(self, grant_id: int) -> None:
        granted = self._open.get(grant_id)
        if granted is None or granted.is_revoked or granted in self._offered:
            raise protocol_error("it revoked a grant that is not open")
        self.finish(granted)

    def claim_offered(self, grant_id: int) -> Granted:
        """An offered grant gets no `revoke`, and stays open until `finish`."""
        granted = self._open.get(grant_id)
        if granted is None or granted.is_revoked or granted in self._offered or granted.size == 0:
            raise protocol_error("it offered a grant that is not open")
        self._offered.add(granted)
        return granted

    def finish(self, granted: Granted) -> None:
        """Starts no more operations on the grant, and tells the peer once those under way have ended."""
        granted.is_revoked = True
        self._offered.discard(granted)
        if granted not in self._users:
            del self._open[granted.id]
            self._outbox.post(frames.REVOKED, granted.id)

    def enter(self, granted: Granted) -> None:
        self._users[granted] = self._users.get(granted, 0) + 1

    def leave(self, granted: Granted) -> None:
        self._users[granted] -= 1
        if self._users[granted] == 0:
            del self._users[granted]
            if granted.is_revoked:
                self.finish(granted)
