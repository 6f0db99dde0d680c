"""The queue in which calls wait for the event loop, for a thread or for a batch, and the rule that sheds them."""

from __future__ import annotations

from collections import OrderedDict, deque
from math import inf
from time import monotonic
from typing import Generic, Protocol, TypeVar

from ..errors import RpcError

V = TypeVar("V")

_MAX_MARGIN_SECONDS = 0.1
_MIN_OVERLOAD_SECONDS = 0.25


class Cost:
    """What the latest calls of one method took."""

    def __init__(self) -> None:
        self.durations: deque[float] = deque(maxlen=16)
        """From the handler's start to the call's end. Only calls with a deadline and no stream are timed."""
        self.resumed_seconds = 0.0
        """The event loop's time that the latest call used after its first `await`."""

    @property
    def usual_seconds(self) -> float:
        """The upper quartile, which a few costly calls do not move."""
        return sorted(self.durations)[len(self.durations) * 3 // 4] if self.durations else 0


class QueuedCall(Protocol):
    """Times are those of `time.monotonic`."""

    arrived_at: float
    deadline: float
    started_at: float
    """0 until the handler starts. From then on the call is never shed."""
    cost: Cost

    @property
    def ended_by(self) -> RpcError | None: ...

    @property
    def host(self) -> object:
        """The call's connection."""

    def expire(self) -> None: ...

    def shed(self) -> None: ...


class Overload:
    """A queue is overloaded once a call has run out of time in it, and for as long as it then goes on shedding."""

    def __init__(self, sheds: bool) -> None:
        self._sheds = sheds
        self._until = -inf

    def note_ended(self, call: QueuedCall) -> None:
        """For a call that ended while it waited."""
        if self._sheds and call.ended_by is not None and call.ended_by.code == "DEADLINE_EXCEEDED":
            self._prolong(call, monotonic())

    def sheds(self, call: QueuedCall, now: float) -> bool:
        if now >= self._until or call.deadline == inf:
            return False
        timeout = call.deadline - call.arrived_at
        # The margin is for what the server cannot see: the call's way here, and the reply's way back.
        needed = call.cost.usual_seconds + min(timeout / 4, _MAX_MARGIN_SECONDS)
        # Shedding a call that has hardly waited would not help a later one, which has no more time.
        if now + needed <= call.deadline or now - call.arrived_at < timeout / 10:
            return False
        self._prolong(call, now)
        return True

    def _prolong(self, call: QueuedCall, now: float) -> None:
        if call.deadline != inf:
            self._until = now + max(call.deadline - call.arrived_at, _MIN_OVERLOAD_SECONDS)


class CallQueue(Generic[V]):
    """Holds a value for each call. One connection's calls keep their order, and connections take turns."""

    def __init__(self, overload: Overload) -> None:
        self.length = 0
        self._overload = overload
        self._lanes: OrderedDict[object, OrderedDict[QueuedCall, V]] = OrderedDict()

    def add(self, call: QueuedCall, value: V) -> None:
        lane = self._lanes.get(call.host)
        if lane is None:
            lane = self._lanes[call.host] = OrderedDict()
        lane[call] = value
        self.length += 1

    def remove(self, call: QueuedCall) -> None:
        """Does nothing if the call has left the queue."""
        lane = self._lanes.get(call.host)
        if lane is not None and call in lane:
            del lane[call]
            if not lane:
                del self._lanes[call.host]
            self.length -= 1
            self._overload.note_ended(call)

    def take(self, now: float, room: int = 1) -> V | None:
        """The next call's value. `room` is how many calls can start now: shedding never leaves fewer."""
        lanes = self._lanes
        while lanes:
            host = next(iter(lanes))
            lane = lanes[host]
            call, value = lane.popitem(False)
            self.length -= 1
            if not lane:
                del lanes[host]
            elif len(lanes) > 1:
                lanes.move_to_end(host)
            if (call.deadline == inf and call.ended_by is None) or call.started_at or self.may_start(call, now, room):
                return value
        return None

    def arrivals(self) -> list[float]:
        """When each call arrived whose handler has not started. Any thread may ask."""
        calls = [call for lane in list(self._lanes.values()) for call in list(lane)]
        return [call.arrived_at for call in calls if not call.started_at and call.ended_by is None]

    def may_start(self, call: QueuedCall, now: float, room: int = 1) -> bool:
        """For a call whose turn has come. Ends it if it is too late."""
        if now >= call.deadline:
            call.expire()
        if call.ended_by is not None:
            self._overload.note_ended(call)
        elif self.length >= room and self._overload.sheds(call, now):
            call.shed()
        return call.ended_by is None
