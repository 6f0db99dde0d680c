"""An open device, with the memory that is pinned on it."""

from __future__ import annotations

import asyncio
import errno
from collections.abc import Awaitable, Callable
from typing import Final, NamedTuple, Protocol, TypeVar
from weakref import WeakSet, WeakValueDictionary

from ... import _native
from ...memory.blocks import Memory
from .cm import CmId
from .work import perform, start

T = TypeVar("T")

# The flags of ibv_access_flags.
LOCAL_WRITE: Final = 1
REMOTE_WRITE: Final = 2
REMOTE_READ: Final = 4
REMOTE_ATOMIC: Final = 8
BIND_WINDOWS: Final = 16
RELAXED_ORDERING: Final = 1 << 20

_SOFT_ROCE_VENDOR = 0xFFFFFF
# Up to here, pinning takes about as long as a visit to another thread.
_QUICK_BYTES = 256 * 1024


class Attributes(NamedTuple):
    name: str
    vendor_id: int
    max_queue_depth: int
    max_completions: int
    max_reads: int
    max_served_reads: int
    max_region_bytes: int
    max_message_bytes: int
    """0 if the device does not say."""
    is_iwarp: bool
    has_atomics: bool
    has_windows: bool

    @property
    def is_soft_roce(self) -> bool:
        return self.vendor_id == _SOFT_ROCE_VENDOR


class MemoryRegion(NamedTuple):
    handle: _native.Handle
    rkey: int
    start: int
    """Its offset in the memory."""
    size: int


class Droppable(Protocol):
    def drop(self) -> None: ...


class Device:
    """Shared by the links of an event loop. It closes with the last of them, so that it can be removed."""

    def __init__(self, key: tuple[int, int, int], cm_id: CmId, port: int) -> None:
        self.context = _native.open_device(cm_id.handle)
        self.attributes = Attributes(*_native.query_device(self.context, port))
        self.can_bind = self.attributes.has_windows and not self.attributes.is_iwarp
        self.too_large: WeakSet[Memory] = WeakSet()
        """The pools that locked memory has no room for."""
        # The regions that are only kept for reuse, oldest first.
        self.idle_ranges: dict[Droppable, None] = {}
        self.idle_pools: dict[Droppable, None] = {}
        self.loop = asyncio.get_running_loop()
        self._key = key
        self._users = 0
        self._deregistrations: set[asyncio.Future[None]] = set()

    @classmethod
    def acquire(cls, cm_id: CmId) -> Device:
        number, port = _native.port_of(cm_id.handle)
        key = id(asyncio.get_running_loop()), number, port
        device = _devices[key] = _devices.get(key) or cls(key, cm_id, port)
        device._users += 1
        return device

    def release(self) -> None:
        self._users -= 1
        if self._users == 0:
            del _devices[self._key]
            _native.close(self.context)

    async def with_locked_memory(self, pin: Callable[[], Awaitable[T]]) -> T:
        """If locked memory runs out, idle ranges give way, and then idle pools."""
        for idle in self.idle_ranges, self.idle_pools:
            try:
                return await pin()
            except OSError as error:
                if error.errno != errno.ENOMEM:
                    raise
            for region in list(idle):
                region.drop()
            if self._deregistrations:
                await asyncio.wait(self._deregistrations)
        return await pin()

    async def register(self, domain: _native.Handle, memory: Memory, at: int, size: int, access: int) -> MemoryRegion:
        work = _native.register(domain, memory.mapping, at, size, access)
        return MemoryRegion(*await perform(work, size <= _QUICK_BYTES), at, size)

    def deregister(self, region: MemoryRegion) -> asyncio.Future[None]:
        """The memory is out of the device's reach once the result is done."""
        done = start(self.loop, _native.deregister(region.handle), region.size <= _QUICK_BYTES)
        if not done.done():
            self._deregistrations.add(done)
            done.add_done_callback(self._deregistrations.remove)
        return done


# A device keeps its loop alive, so the loop's id is not reused while it is here.
_devices: WeakValueDictionary[tuple[int, int, int], Device] = WeakValueDictionary()
