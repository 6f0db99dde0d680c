"""A protection domain, and the regions through which pools are transferred and windows bound."""

from __future__ import annotations

import asyncio
import weakref
from functools import partial

from ... import _native
from ...memory.blocks import Memory, Span, from_any_thread
from .device import BIND_WINDOWS, LOCAL_WRITE, Device, MemoryRegion

# A region around a range covers whole cells, so that small transfers near each other share it.
_CELL_BYTES = 64 * 1024
_IDLE_SECONDS = 3
_MAX_IDLE_RANGES = 1024


class Pin:
    """A cached region. It has no remote rights, since it outlasts its use and may cover more."""

    region: MemoryRegion

    def __init__(self, domain: Domain, memory: Memory, start: int, end: int, is_whole_pool: bool) -> None:
        # A region keeps its mapping, so no other memory gets this address meanwhile.
        self.key = memory.address, start, end
        self._users = 0
        self._is_dropped = False
        self._is_registered = False
        self._domain = domain
        self._device = device = domain.device
        self._is_whole_pool = is_whole_pool
        self._idle = device.idle_pools if is_whole_pool else device.idle_ranges
        self._expiry: asyncio.TimerHandle | None = None
        self._on_collection = weakref.finalize(memory, from_any_thread(device.loop), partial(_drop, weakref.ref(self)))
        self._on_collection.atexit = False
        self.registered = device.loop.create_task(self._register(memory, start, end - start))

    def use(self) -> None:
        self._users += 1
        self._idle.pop(self, None)
        if self._expiry is not None:
            self._expiry.cancel()

    def release(self) -> None:
        self._users -= 1
        if self._users > 0:
            return
        if self._is_dropped or not self._is_registered:
            self.drop()
            return
        self._idle[self] = None
        if not self._is_whole_pool:
            self._expiry = self._device.loop.call_later(_IDLE_SECONDS, self.drop)
            if len(self._idle) > _MAX_IDLE_RANGES:
                next(iter(self._idle)).drop()

    def drop(self) -> None:
        """Leaves the cache. The last user deregisters the region."""
        if not self._is_dropped:
            self._is_dropped = True
            del self._domain.pins[self.key]
        self._idle.pop(self, None)
        self._on_collection.detach()
        if self._expiry is not None:
            self._expiry.cancel()
        if self._users == 0 and self._is_registered:
            self._is_registered = False
            self._device.deregister(self.region)

    async def _register(self, memory: Memory, start: int, size: int) -> None:
        register = partial(self._device.register, self._domain.handle, memory, start, size, self._domain.access)
        # A whole pool is optional itself, so nothing gives way to it.
        self.region = await (register() if self._is_whole_pool else self._device.with_locked_memory(register))
        self._is_registered = True


def _drop(reference: weakref.ref[Pin]) -> None:
    if (pin := reference()) is not None:
        pin.drop()


class Domain:
    """With windows, the links of a device share one, and each pool is registered whole. Otherwise each has its own."""

    def __init__(self, device: Device, is_shared: bool, ordering: int) -> None:
        self.handle = _native.create_domain(device.context)
        self.device = device
        self.is_shared = is_shared
        self.ordering = ordering
        """0, or the flag for relaxed ordering."""
        self.access = LOCAL_WRITE | ordering | (BIND_WINDOWS if is_shared else 0)
        self.pins: dict[tuple[int, int, int], Pin] = {}
        self._users = 0

    @classmethod
    def acquire(cls, device: Device, wants_windows: bool, ordering: int) -> Domain:
        if wants_windows and device.can_bind:
            domain = _shared[id(device), ordering] = _shared.get((id(device), ordering)) or cls(device, True, ordering)
        else:
            domain = cls(device, False, ordering)
        domain._users += 1
        return domain

    def release(self) -> None:
        self._users -= 1
        if self._users > 0:
            return
        if self.is_shared:
            del _shared[id(self.device), self.ordering]
        for pin in list(self.pins.values()):
            pin.drop()
        _native.close(self.handle)

    async def pin(self, span: Span, is_exact: bool = False) -> Pin:
        """A region that holds the span, or with `is_exact` nothing else. The caller releases it."""
        memory, start, end = span.block.memory, span.offset, span.offset + span.size
        max_bytes = self.device.attributes.max_region_bytes
        if is_exact:
            return await self._pin(memory, start, end)
        if self.is_shared and memory.is_pool and memory.size <= max_bytes and memory not in self.device.too_large:
            try:
                return await self._pin(memory, 0, memory.size, is_whole_pool=True)
            except OSError:
                self.device.too_large.add(memory)
        first, last = start - start % _CELL_BYTES, min(end + -end % _CELL_BYTES, memory.size)
        return await (self._pin(memory, first, last) if last - first <= max_bytes else self._pin(memory, start, end))

    async def _pin(self, memory: Memory, start: int, end: int, is_whole_pool: bool = False) -> Pin:
        pin = self.pins.get((memory.address, start, end)) or Pin(self, memory, start, end, is_whole_pool)
        self.pins[pin.key] = pin
        pin.use()
        try:
            await pin.registered
        except BaseException:
            pin.release()
            raise
        return pin


# A domain keeps its device alive, so the id of the device is not reused while it is here.
_shared: weakref.WeakValueDictionary[tuple[int, int], Domain] = weakref.WeakValueDictionary()
