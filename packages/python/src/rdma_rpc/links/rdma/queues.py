"""The queue pair of one link, with its completion queue and its registered buffers."""

from __future__ import annotations

import struct
from contextlib import ExitStack
from functools import partial
from typing import Final

from ... import _native
from ...errors import exhausted
from ...memory.blocks import Memory
from ...options import RdmaSettings
from .cm import CmId
from .device import LOCAL_WRITE, RELAXED_ORDERING, Device
from .domain import Domain
from .work import perform

# In the order of the core's Operation.
SEND, RECEIVE, READ, WRITE, FETCH_ADD, COMPARE_SWAP, BIND = range(7)
# A batch's kind, its flags, and the credits that it returns.
HEADER = struct.Struct("<BBH")
# Receives that no credit stands for: one for a credit batch, and one for the goodbye.
SPARE_RECEIVES: Final = 2
WORD_BYTES: Final = 8

_WORK_SLOTS = 32
_INLINE_BYTES = 220


class Queues:
    """The buffers are one region: those for receives, those for sends, and a word for each work slot's atomic."""

    def __init__(self, cm_id: CmId, settings: RdmaSettings) -> None:
        self.cm_id = cm_id
        self._settings = settings
        self._cleanup = ExitStack()

    async def create(self) -> None:
        settings = self._settings
        with ExitStack() as cleanup:
            self.device = device = Device.acquire(self.cm_id)
            cleanup.callback(device.release)
            self._plan()
            self.domain = Domain.acquire(device, settings.windows, RELAXED_ORDERING if settings.relaxed_ordering else 0)
            cleanup.callback(self.domain.release)
            memory = Memory.create(self.words_offset + self.work_slots * WORD_BYTES, is_shared=False)
            self.buffers = memory.bytes
            register = partial(device.register, self.domain.handle, memory, 0, memory.size, LOCAL_WRITE)
            self.region = (await device.with_locked_memory(register)).handle
            cleanup.callback(_native.close, self.region)
            self.completions, self.pair = await device.with_locked_memory(self._create_pair)
            cleanup.callback(_native.close, self.completions)
            for slot in range(self.depth + SPARE_RECEIVES):
                self.post_receive(slot)
            if settings.ack_timeout_exponent is not None:
                _native.set_ack_timeout(self.cm_id.handle, settings.ack_timeout_exponent)
            self._cleanup = cleanup.pop_all()

    def post_receive(self, slot: int) -> None:
        _native.post_receive(self.pair, slot, self.region, slot * self.slot_bytes, HEADER.size + self.buffer_bytes)

    def close(self) -> None:
        """Destroys the queue pair before anything that the card reaches through it. Safe to repeat."""
        self._cleanup.close()

    def _plan(self) -> None:
        """Cuts the settings down to what the device allows."""
        limits = self.device.attributes
        self.buffer_bytes = self._settings.buffer_bytes
        self.slot_bytes = HEADER.size + self.buffer_bytes + -(HEADER.size + self.buffer_bytes) % 64
        self.work_slots = min(_WORK_SLOTS, limits.max_queue_depth // 2, limits.max_completions // 4)
        self.depth = min(
            self._settings.queue_depth,
            limits.max_queue_depth - max(self.work_slots, SPARE_RECEIVES),
            (limits.max_completions - self.work_slots - SPARE_RECEIVES) // 2,
            (limits.max_region_bytes // self.slot_bytes - SPARE_RECEIVES - 1) // 2,
        )
        if self.depth < 1:
            raise exhausted(f"{limits.name} has no room for buffers of {self.buffer_bytes:,} bytes (buffer_bytes).")
        self.sends_offset = (self.depth + SPARE_RECEIVES) * self.slot_bytes
        self.words_offset = self.sends_offset + self.depth * self.slot_bytes

    async def _create_pair(self) -> tuple[_native.Handle, _native.Handle]:
        sends, receives = self.depth + self.work_slots, self.depth + SPARE_RECEIVES
        queue = _native.create_completion_queue(self.device.context, sends + receives)
        try:
            work = _native.create_queue_pair(
                self.cm_id.handle, self.domain.handle, queue, sends, receives, _INLINE_BYTES
            )
            return queue, await perform(work)
        except BaseException:
            _native.close(queue)
            raise
