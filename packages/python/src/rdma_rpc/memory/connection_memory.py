"""The memory that the two ends of one connection share."""

from __future__ import annotations

import asyncio
import operator
import weakref
from collections.abc import Callable, Coroutine, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, SupportsIndex, TypeVar

from ..encoding.binary import Array
from ..errors import FailedCallError, RpcError, invalid, log, protocol_error
from ..forks import current_process, inherited
from ..links.link import Link
from ..links.remote_memory import READ, WRITE
from ..options import check_seconds
from ..wire.outbox import Outbox
from .blocks import Span, block_of
from .expose import Exposed, name_of
from .grants import OwnGrants, PeerGrants
from .region import ACCESSES, Grant, Granted, Region, revoked, rights_of
from .transfers import Range, Transfers, hide_connection

if TYPE_CHECKING:
    from ..calls.host import Peer

T = TypeVar("T")

_WORD_BYTES = 8
_LISTS = (list, tuple)


class ConnectionMemory:
    """Makes every check that the peer's card would, since a failure there costs the connection."""

    def __init__(
        self, link: Link, outbox: Outbox, peer: Peer, revoke_timeout: float, on_idle: Callable[[], None]
    ) -> None:
        self.peer = peer
        self.weak = weakref.ref(self)
        self.references_sent = 0
        """Counts the regions that payloads have named."""
        self.ours = OwnGrants(link, outbox, revoke_timeout)
        self.theirs = PeerGrants(outbox)
        self.transfers = Transfers(link.memory, self.theirs, on_idle)
        self._loop = link.loop
        self._process = current_process()
        self._exposed: dict[str, Granted] = {}

    def on_own_loop(self, operation: Coroutine[None, None, T]) -> Coroutine[None, None, T] | asyncio.Future[T]:
        """A handler in a thread can use `asyncio.run`, whose operation is handed to the connection's event loop."""
        if self._process.is_parent:
            operation.close()
            raise inherited("The connection", "Connect again in the child.")
        if asyncio.get_running_loop() is self._loop:
            return operation
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(operation, self._loop))

    async def expose(self, exposed: Exposed) -> list[tuple[str, int]]:
        """Returns each name with the id of its grant."""
        names = []
        for name, (array, access) in exposed.items():
            try:
                names.append((name, (await self.grant(array, access, name_of(name)))._granted.id))
            except RpcError as error:
                # An array that was moved away must not keep new peers from connecting.
                if error.code != "FAILED_PRECONDITION":
                    raise
                log.warning("A region is no longer exposed: %s", error.message)
        return names

    def on_exposed(self, names: object) -> None:
        if not isinstance(names, list) or not all(type(it) is list and [*map(type, it)] == [str, int] for it in names):
            raise protocol_error("its regions are no list of names and ids")
        # A grant that is gone was revoked during the handshake.
        self._exposed = {name: found for name, grant_id in names if (found := self.theirs.find(grant_id))}

    def close(self, error: RpcError) -> None:
        self.transfers.closed_by = error
        self.ours.close(RpcError("UNAVAILABLE", f"Cannot grant memory. {error.message}"))

    def region(self, name: str, access: object) -> Region:
        rights = rights_of(access, "A region's access")
        granted = self._exposed.get(name) if isinstance(name, str) else None
        if granted is None:
            known = ", ".join(map(repr, islice(self._exposed, 20)))
            remedy = f"It exposes {known}." if known else "Add it to the `expose` option there."
            raise RpcError("NOT_FOUND", f"The peer at {self.peer.address} exposes no region {name!r}. {remedy}")
        if rights & ~granted.rights:
            message = f"The region {name!r} is exposed with the access {ACCESSES[granted.rights]!r}, not {access!r}."
            raise RpcError("PERMISSION_DENIED", message)
        return Region(self, granted, rights, 0, granted.size)

    async def grant(self, array: Array, access: object, what: str = "The array to grant") -> Grant:
        rights = rights_of(access, "A grant's access")
        span = Span.grantable(array, bool(rights & WRITE), what)
        try:
            return Grant(self, await self.ours.open(span, rights), rights, 0, span.size)
        except RpcError as error:
            raise hide_connection(error) from error.__cause__

    def transfer(
        self, is_read: bool, regions: Region | Sequence[Region], local: Array | Sequence[Array], timeout: float | None
    ) -> Coroutine[None, None, None]:
        """Checks the arguments at once, on the caller's thread."""
        verb, rights, what = ("read", READ, "`into`") if is_read else ("write", WRITE, "The array to write from")
        remotes: list[Range] = []
        remote_bytes = local_bytes = 0
        checked = None
        for region in regions if isinstance(regions, _LISTS) else (regions,):
            # The slices of one region differ in nothing that is checked.
            if type(region) is not Region or region._granted is not checked or rights & ~region._rights:
                self._check_target(region, rights, verb)
                checked = region._granted
            remotes.append((region._granted, region._offset, region._size))
            remote_bytes += region._size
        arrays = list(local) if isinstance(local, _LISTS) else [local]
        for array in arrays:
            block_of(array, is_read, what)
            local_bytes += array.nbytes
        if local_bytes != remote_bytes:
            they_have = "the region has" if len(remotes) == 1 else "the regions have"
            message = f"Cannot {verb} {local_bytes} bytes: {they_have} {remote_bytes}. Slice both sides to one length."
            raise RpcError("OUT_OF_RANGE" if local_bytes > remote_bytes else "INVALID_ARGUMENT", message)
        move = partial(self.transfers.move, is_read, remotes, arrays, local_bytes)
        return move() if timeout is None else _within(check_seconds("timeout", timeout), move, verb)

    async def atomic(
        self, region: Region, offset: SupportsIndex, operand: SupportsIndex, swap: SupportsIndex | None
    ) -> int:
        verb = "fetch_add" if swap is None else "compare_swap"
        words = _to_word(operand), None if swap is None else _to_word(swap)
        self._check_target(region, READ | WRITE, verb)
        if not isinstance(offset, SupportsIndex):
            raise invalid(f"The offset of {verb} must be an int, but is {offset!r}.")
        if not 0 <= (at := operator.index(offset)) <= region._size - _WORD_BYTES:
            raise RpcError("OUT_OF_RANGE", f"Cannot take 8 bytes at offset {at} of a region of {region._size} bytes.")
        if (region.addr + at) % _WORD_BYTES != 0:
            remedy = "It must lie a multiple of 8 bytes into its block"
            raise invalid(f"Cannot {verb} at offset {at}: the word is not aligned. {remedy}.")
        return await self.transfers.atomic(region._granted, region._offset + at, *words)

    def _check_target(self, region: object, rights: int, verb: str) -> None:
        if not isinstance(region, Region):
            remedy = "Get one from region(), or from a grant that the peer sent"
            raise invalid(f"Cannot {verb}: the first argument, or a member of it, is no region. {remedy}.")
        if region._home is not self:
            raise invalid("The region is of another connection, or of one that was lost. Get a new one from the peer.")
        if (closed_by := self.transfers.closed_by) is not None:
            raise FailedCallError("UNAVAILABLE", f"Cannot {verb}. {closed_by.message}")
        if region._granted.is_ours:
            raise invalid(f"Cannot {verb}: the region is this end's own memory. Use its array.")
        if rights & ~region._rights:
            needs = f"the region has the access {region.access!r}, and this needs {ACCESSES[rights]!r}"
            raise RpcError("PERMISSION_DENIED", f"Cannot {verb}: {needs}.")
        if region._granted.is_revoked:
            raise revoked()


async def _within(timeout: float, move: Callable[[], Coroutine[None, None, None]], verb: str) -> None:
    with suppress(TimeoutError):
        if timeout > 0:
            async with asyncio.timeout(timeout):
                return await move()
    raise RpcError("DEADLINE_EXCEEDED", f"The {verb} took over {timeout} s.")


def _to_word(value: object) -> int:
    """A negative value stands for its two's complement, so that `fetch_add` can subtract."""
    if isinstance(value, SupportsIndex) and -(2**63) <= operator.index(value) < 2**64:
        return operator.index(value) % 2**64
    raise invalid(f"An atomic's operand must be an int that fits in 64 bits, but is {value!r}.")
