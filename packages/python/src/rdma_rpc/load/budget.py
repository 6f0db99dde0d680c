"""One bound on the memory that a server holds for all of its clients."""

from __future__ import annotations

import asyncio
from time import monotonic
from typing import Protocol

from ..errors import RpcError, exhausted

# A connection may hold this much while the budget is used up, so that small calls get through.
_FLOOR_BYTES = 64 * 1024
_CHECK_SECONDS = 1


class Holder(Protocol):
    """An open connection."""

    account: Account

    def has_stalled(self) -> bool:
        """Whether its unsent or half-received messages have hardly moved since this was last asked."""

    def drop(self, error: RpcError) -> None: ...

    def on_memory_freed(self) -> None: ...


class Budget:
    """It has three levels, each of which first affects the connections that hold most.

    From `max_bytes` on, new calls are refused. From `ceiling_bytes` on, so are replies and items. Past `last_bytes`,
    what cannot be refused closes a connection.
    """

    def __init__(self, max_bytes: float, max_message_bytes: int) -> None:
        self.used_bytes = 0
        self.max_bytes = max_bytes
        self.ceiling_bytes = max_bytes * 18 / 16
        # One call's input and reply may pass any budget, and must not shut the others out.
        self.last_bytes = max(max_bytes * 19 / 16, max_bytes + 2 * max_message_bytes)
        self.holders: set[Holder] = set()
        self._is_watching = False

    @property
    def share_bytes(self) -> float:
        """What one connection may hold while the budget is used up."""
        if self.used_bytes >= self.last_bytes:
            return 0
        return max((self.max_bytes * 17 / 16 - self.used_bytes) / 2, _FLOOR_BYTES)

    def exhausted(self) -> RpcError:
        problem = f"The server holds its {self.max_bytes:,} bytes for calls, and this connection is among the largest"
        return exhausted(f"{problem} holders. Try again later, or raise its max_memory_bytes.")

    def make_room(self, account: Account) -> None:
        """The last resort, for an account that has grown by bytes which cannot be refused."""
        if self.used_bytes - account.held_bytes > self.last_bytes and self.holders:
            max(self.holders, key=lambda holder: holder.account.held_bytes).drop(self.exhausted())

    def watch(self) -> None:
        """Refusals only stop the growth. What a stalled peer holds is freed by dropping that peer."""
        if not self._is_watching:
            self._is_watching = True
            asyncio.get_running_loop().call_later(_CHECK_SECONDS, self._check, monotonic())

    def _check(self, since: float) -> None:
        self._is_watching = False
        stalled = [it for it in self.holders if it.has_stalled() and it.account.transit_bytes > _FLOOR_BYTES]
        # While our own loop was blocked, no peer could make progress.
        if monotonic() - since < 1.5 * _CHECK_SECONDS:
            for holder in sorted(stalled, key=lambda it: -it.account.transit_bytes):
                if self.used_bytes > self.max_bytes:
                    holder.drop(self.exhausted())
        if self.used_bytes > self.max_bytes and self.holders:
            self.watch()
        else:
            for holder in list(self.holders):
                holder.on_memory_freed()


class Account:
    """One connection's part of the budget. It outlives the connection for as long as its handlers do."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.held_bytes = 0
        self.transit_bytes = 0
        """The part that waits to be sent, or belongs to messages that have only partly arrived."""

    def add(self, size: int) -> None:
        """A negative size gives bytes back."""
        self.held_bytes += size
        self.budget.used_bytes += size

    def set_transit_bytes(self, size: int) -> None:
        growth, self.transit_bytes = size - self.transit_bytes, size
        self.add(growth)
        if growth > 0 and size > _FLOOR_BYTES:
            self.budget.make_room(self)

    def admits(self, size: int) -> bool:
        """For a new call. Within the budget any size is admitted, so that the largest message can get through."""
        budget = self.budget
        return budget.used_bytes < budget.max_bytes or self.held_bytes + size <= budget.share_bytes

    def accepts(self, size: int) -> bool:
        """For a reply or an item of a call that has been admitted."""
        budget = self.budget
        return budget.used_bytes < budget.ceiling_bytes or self.held_bytes + size <= budget.share_bytes
