"""Ids of the connection manager, and their events."""

from __future__ import annotations

import asyncio
import errno
from collections.abc import Callable
from contextvars import Context
from typing import NamedTuple
from weakref import WeakValueDictionary

from ... import _native
from ...errors import log, unavailable
from ...forks import keep_from_children


class Event(NamedTuple):
    type: str
    status: int
    private_data: bytes
    request: CmId | None
    """The new id of a connect request."""
    initiator_depth: int
    responder_resources: int


class _Channel:
    """Shared by the ids of an event loop, and open for as long as any of them is."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        try:
            self.handle = _native.create_event_channel()
        except OSError as error:
            if error.errno not in (errno.ENODEV, errno.ENOENT):
                raise
            remedy = "`npx rdma-rpc doctor` says what is missing"
            raise unavailable(f"This host has no RDMA device ({error.filename}). {remedy}.") from error
        self.ids: dict[int, CmId] = {}
        self._loop = loop
        self._fd = _native.descriptor(self.handle)
        # The events of one id must not see the context variables of the task that made the first.
        Context().run(loop.add_reader, self._fd, self._dispatch)
        keep_from_children(self)

    def fileno(self) -> int:
        return self._fd

    def close_if_unused(self) -> None:
        if not self.ids and self._fd >= 0:
            del _channels[id(self._loop)]
            self._loop.remove_reader(self._fd)
            self._fd = -1
            _native.close(self.handle)

    def _dispatch(self) -> None:
        try:
            taken = _native.take_event(self.handle)
        except OSError as error:
            log.warning("Cannot read an event of the RDMA connection manager: %s.", error)
            return
        if taken is None:
            return
        serial, kind, status, data, request, own_reads, served_reads = taken
        if (owner := self.ids.get(serial)) is not None:
            requested = None if request is None else CmId(self, request)
            owner.on_event(Event(kind, status, data, requested, own_reads, served_reads))


# A channel keeps its loop alive, so the loop's id is not reused while it is here.
_channels: WeakValueDictionary[int, _Channel] = WeakValueDictionary()


class CmId:
    def __init__(self, channel: _Channel, handle: _native.Handle) -> None:
        self.handle = handle
        self.events: asyncio.Queue[Event] = asyncio.Queue()
        """Those that came before a listener or a link took the id over."""
        self.on_event: Callable[[Event], None] = self.events.put_nowait
        self._channel = channel
        channel.ids[_native.serial(handle)] = self

    @classmethod
    def create(cls) -> CmId:
        loop = asyncio.get_running_loop()
        channel = _channels[id(loop)] = _channels.get(id(loop)) or _Channel(loop)
        try:
            return cls(channel, _native.create_id(channel.handle))
        finally:
            channel.close_if_unused()

    def close(self) -> None:
        """Destroys its queue pair too, or rejects its request. No event follows. Safe to repeat."""
        _native.close(self.handle)
        self._channel.ids.pop(_native.serial(self.handle), None)
        self._channel.close_if_unused()
