"""The one-sided half of a link. Rights, bounds and revocation are checked above it, once for all links."""

from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Final, NamedTuple, TypeAlias

from ..encoding.binary import Array
from ..memory.blocks import Block, Span

# The rights of a grant, as bits. An atomic needs both.
READ: Final = 1
WRITE: Final = 2

# An rkey, an address, and the contiguous array of a pool that is read into or written from. It is not empty.
Segment: TypeAlias = tuple[int, int, Array]


class Key(NamedTuple):
    """Where granted memory is. The link gives both parts their meaning."""

    rkey: int
    addr: int


class LinkGrant(ABC):
    """Holds a span for as long as the peer can touch it."""

    def __init__(self, key: Key, span: Span) -> None:
        self.key = key
        self.span: Span | None = span
        self.ended = asyncio.Event()
        span.block.grants.add(id(self))

    @abstractmethod
    def withdraw(self, peer_has_stopped: bool) -> None:
        """Leads to `end`, by force if the link can. It may be called again when the peer stops after all."""

    def end(self) -> None:
        if self.span is not None:
            self.span.block.grants.discard(id(self))
        self.span = None
        self.ended.set()


class RemoteMemory(ABC):
    chunk_bytes: int
    """The most that one call of `transfer` may move."""
    chunks_in_flight = 8
    """A chunk cannot be called back, so this bounds what a revocation or another transfer waits for."""
    is_shared = False
    """Whether a peer can keep a block where it is."""

    @abstractmethod
    async def grant(self, span: Span, rights: int, is_gift: bool) -> LinkGrant: ...

    @abstractmethod
    def transfer(self, is_read: bool, segments: Sequence[Segment], total_bytes: int) -> asyncio.Future[None] | None:
        """Starts one chunk of a transfer of `total_bytes`, and returns None if it has finished already.

        The future must not be cancelled. It settles once the link is done with all the segments.
        """

    @abstractmethod
    def atomic(self, key: Key, operand: int, swap: int | None) -> asyncio.Future[int]:
        """Adds the operand, or with `swap` compares with it. Gives the old value, and must not be cancelled."""

    def keep(self, key: Key, size: int, on_release: Callable[[], None]) -> Block:
        """The peer's memory as a block, if it `is_shared`."""
        raise NotImplementedError
