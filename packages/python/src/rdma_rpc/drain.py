"""A connection's graceful close, as docs/protocol/frames.md describes it."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING, Literal

from .links.link import LINGER_SECONDS
from .wire import frames

if TYPE_CHECKING:
    from .session import Session

_LAST_PING_ID = 1


class Drain:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.stage: Literal["open", "draining", "flushing", "pinged"] = "open"
        """Of this end's own close. In the last two, only one-way messages that are under way may still arrive."""
        self._owes_drained = False
        self._timer: asyncio.TimerHandle | None = None

    def begin(self, grace: float) -> None:
        """A later call can only bring the end forward."""
        session = self._session
        if self.stage == "open":
            self.stage = "draining"
            self._wind_down()
            session.outbox.post(frames.DRAIN)
        deadline = session.loop.time() + grace
        if self.stage == "draining" and (self._timer is None or deadline < self._timer.when()):
            self.stop()
            self._timer = session.loop.call_at(deadline, self._flush_oneways)

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

    def on_drain(self) -> None:
        self._owes_drained = True
        self._wind_down()
        self._session.note_progress()

    def on_pong(self, ping_id: int) -> None:
        if self.stage == "pinged" and ping_id == _LAST_PING_ID:
            self._session.close(0)

    def check(self) -> None:
        """Takes the next step, if what it waits for has happened."""
        session = self._session
        if session.closed_by is not None or self.stage == "pinged":
            return
        caller, callee = session.caller, session.callee
        if self.stage == "flushing":
            if not session.outbox.is_behind(0):
                self.stage = "pinged"
                session.outbox.post(frames.PING, _LAST_PING_ID)
        elif caller.calls or caller.waiting_oneways or session.memory.transfers.running or not session.outbox.is_empty:
            return
        elif self._owes_drained:
            self._owes_drained = False
            session.outbox.post(frames.DRAINED)
        elif session.peer_has_drained and not callee.calls and not callee.oneways:
            self._flush_oneways()

    def _wind_down(self) -> None:
        self._session.is_winding_down = True
        self._session.stops_taking_calls.set()

    def _flush_oneways(self) -> None:
        """Stops one-way messages in both directions. The answer to a ping then shows that none is still on its way."""
        session = self._session
        arriving = session.callee.oneway_window
        if not session.caller.has_sent_oneways and (session.peer_has_drained or not arriving.was_used):
            session.close(0)
            return
        self.stage = "flushing"
        session.caller.stop_oneways()
        arriving.is_open = False
        self.stop()
        self._timer = session.loop.call_later(LINGER_SECONDS, session.close, 0)
        self.check()
