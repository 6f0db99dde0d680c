"""References to granted memory, as a program holds them and as a payload carries them."""

from __future__ import annotations

import operator
import struct
import threading
import weakref
from typing import TYPE_CHECKING, Literal, Self, TypeAlias

from ..encoding.faults import PayloadError
from ..errors import Code, RpcError, invalid

if TYPE_CHECKING:
    from ..calls.host import Peer
    from .connection_memory import ConnectionMemory
    from .grants import OwnGrant

Access: TypeAlias = Literal["r", "w", "rw"]

RIGHTS: dict[Access, int] = {"r": 1, "w": 2, "rw": 3}
ACCESSES = {rights: access for access, rights in RIGHTS.items()}
# The grant's id, whether the sender owns the memory, the rights, the offset and the length.
_REFERENCE = struct.Struct("<IBB2xQQ")


class _Payloads(threading.local):
    """The connection whose payload this thread is encoding or decoding."""

    home: weakref.ref[ConnectionMemory] | None = None


payloads = _Payloads()


class Granted:
    """One grant, as either end of its connection knows it."""

    is_ours = False
    is_revoked = False

    def __init__(self, grant_id: int, rkey: int, addr: int, size: int, rights: int) -> None:
        self.id = grant_id
        self.rkey = rkey
        self.addr = addr
        self.size = size
        self.rights = rights


class Region:
    """Bytes that one end of a connection has granted to the other. `region[start:end]` is a part of them."""

    __slots__ = ("_home", "_granted", "_rights", "_offset", "_size")

    def __init__(self, home: ConnectionMemory, granted: Granted, rights: int, offset: int, size: int) -> None:
        self._home = home
        self._granted = granted
        self._rights = rights
        self._offset = offset
        self._size = size

    @property
    def nbytes(self) -> int:
        return self._size

    @property
    def access(self) -> Access:
        return ACCESSES[self._rights]

    @property
    def peer(self) -> Peer:
        """The other end of the one connection on which it is valid."""
        return self._home.peer

    @property
    def addr(self) -> int:
        return self._granted.addr + self._offset

    @property
    def rkey(self) -> int:
        return self._granted.rkey

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, part: slice) -> Region:
        """Unlike a list's slice, it is never cut short to fit."""
        # A read of many pages takes a slice for each, so the usual one is checked first.
        if type(part) is slice and part.step is None:
            start, end = part.start, part.stop
            if type(start) is int and type(end) is int and 0 <= start <= end <= self._size:
                return Region(self._home, self._granted, self._rights, self._offset + start, end - start)
        return self[_resolve(part, self._size)]

    def __repr__(self) -> str:
        return f"<Region of {self._size} bytes, access={self.access!r}, peer={self.peer.address}>"


class Grant(Region):
    """A region of this end's memory. It lasts until `revoke`, the end of `async with`, or that of the connection."""

    __slots__ = ()
    _granted: OwnGrant

    async def revoke(self) -> None:
        """Returns once the peer can no longer touch the memory. Safe to repeat."""
        await self._home.on_own_loop(self._granted.revoke())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.revoke()


def _resolve(part: slice, size: int) -> slice:
    """Returns the same slice with plain bounds that count from the start."""
    try:
        bounds = 0 if part.start is None else part.start, size if part.stop is None else part.stop
        start, end = map(operator.index, bounds)
        if part.step not in (None, 1):
            raise TypeError
    except (AttributeError, TypeError):
        raise invalid(f"A region takes a slice of whole bytes, as in region[64:128], not {part!r}.") from None
    start, end = start + size if start < 0 else start, end + size if end < 0 else end
    if not 0 <= start <= end <= size:
        raise RpcError("OUT_OF_RANGE", f"Cannot take [{part.start}:{part.stop}] of a region of {size} bytes.")
    return slice(start, end)


def rights_of(access: object, what: str) -> int:
    for name, rights in RIGHTS.items():
        if access == name:
            return rights
    raise invalid(f"{what} must be 'r', 'w' or 'rw'.")


def revoked() -> RpcError:
    return RpcError("FAILED_PRECONDITION", "The region has been revoked. Get a new grant from its owner.")


class _RevokedError(PayloadError):
    def as_rpc_error(self, code: Code, what: str) -> RpcError:
        return super().as_rpc_error("FAILED_PRECONDITION" if code == "INVALID_ARGUMENT" else code, what)


def write_reference(region: Region) -> bytes:
    granted = region._granted
    if region._home.weak is not payloads.home:
        raise PayloadError("it is a region of another connection, and valid only there")
    if granted.is_revoked:
        raise _RevokedError("it is a region that has been revoked. Get a new grant from its owner")
    region._home.references_sent += 1
    return _REFERENCE.pack(granted.id, granted.is_ours, region._rights, region._offset, region._size)


def read_reference(data: bytes | memoryview) -> Region:
    """A grant that was revoked while its reference was under way gives a region that is stale."""
    home = None if payloads.home is None else payloads.home()
    if home is None or len(data) != _REFERENCE.size:
        raise PayloadError("a region is malformed, or has no connection")
    grant_id, sender_owns, rights, offset, size = _REFERENCE.unpack(data)
    granted: Granted | None = home.theirs.find(grant_id) if sender_owns else home.ours.find(grant_id)
    if granted is None:
        granted = Granted(grant_id, 0, 0, offset + size, rights)
        granted.is_ours, granted.is_revoked = not sender_owns, True
    if rights not in ACCESSES or rights & ~granted.rights or offset + size > min(granted.size, 2**53):
        raise PayloadError("a region exceeds its grant")
    return Region(home, granted, rights, offset, size)
