from __future__ import annotations

import asyncio
import mmap
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakSet

import numpy as np
from numpy.typing import NDArray

from ..encoding.binary import Array
from ..errors import exhausted
from ..forks import current_process

ALIGNMENT = 64


class Memory:
    """A mapping, with the memfd through which a peer on shm can map it too. It ends with its last block."""

    _fd = -1

    def __init__(self, size: int, fd: int = -1) -> None:
        """Takes `fd` over. Without one the memory is private."""
        self._fd = fd
        self.size = size
        self.process = current_process()
        access = mmap.ACCESS_COPY if fd < 0 else mmap.ACCESS_WRITE
        self.bytes: NDArray[np.uint8] = np.frombuffer(mmap.mmap(fd, size, access=access), np.uint8)
        self.address: int = self.bytes.__array_interface__["data"][0]
        if fd >= 0:
            _shared.add(self)

    @classmethod
    def create(cls, size: int) -> Memory:
        try:
            try:
                from ..links._shm import create_memfd
            except ImportError:
                return cls(size)
            return cls(size, create_memfd(size))
        except OSError as error:
            raise exhausted(f"Cannot create a pool of {size:,} bytes: {error}.") from error

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        if self._fd >= 0:
            close(self._fd)

    def fileno(self) -> int:
        return self._fd


_shared: WeakSet[Memory] = WeakSet()


def _copy_on_write() -> None:
    for memory in _shared:
        from ..links._shm import make_private

        make_private(memory.address, memory.size, memory.fileno())
    _shared.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_copy_on_write)


class Block:
    """A range of memory, as the base of every array that views it. So it is released with its last view."""

    origin: tuple[object, int] | None = None
    """For memory of a peer's: the connection, and the grant by which it was given."""
    first: Block | None = None
    """For memory that has come back from a peer: the block that its pool knows."""
    is_moved = False

    def __init__(self, memory: Memory, offset: int, size: int, on_release: Callable[[], None]) -> None:
        """`on_release` runs in any thread, and between any two statements."""
        self.memory = memory
        self.offset = offset
        self.size = size
        self._on_release = on_release

    def __del__(self) -> None:
        self._on_release()

    @property
    def __array_interface__(self) -> dict[str, object]:
        return {
            "version": 3,
            "typestr": "|u1",
            "shape": (self.size,),
            "data": (self.memory.address + self.offset, False),
        }

    def view(self) -> NDArray[np.uint8]:
        return np.asarray(self)


class Span:
    """The part of a block that an array views."""

    def __init__(self, block: Block, array: Array) -> None:
        self.block = block
        self.offset: int = array.__array_interface__["data"][0] - block.memory.address
        """In the block's memory."""
        self.size = array.nbytes

    def view(self) -> memoryview:
        start = self.offset - self.block.offset
        return self.block.view()[start : start + self.size].data

    def to_block(self) -> Block:
        """A block that can be moved again. It refers to the first, so that a long rally builds no chain."""
        block = Block(self.block.memory, self.offset, self.size, lambda: None)
        block.first = self.block.first or self.block
        return block


def from_any_thread(loop: asyncio.AbstractEventLoop) -> Callable[[Callable[[], object]], None]:
    """Returns the means to have a function run by the loop, which must be this thread's."""
    own_thread = threading.get_ident()

    def schedule(function: Callable[[], object]) -> None:
        # A loop that is closed has no use for the news.
        with suppress(RuntimeError):
            (loop.call_soon if threading.get_ident() == own_thread else loop.call_soon_threadsafe)(function)

    return schedule
