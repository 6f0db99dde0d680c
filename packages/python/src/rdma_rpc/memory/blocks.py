from __future__ import annotations

import asyncio
import mmap
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import cast

import numpy as np
from numpy.typing import NDArray

from ..encoding.binary import Array
from ..errors import RpcError, exhausted, invalid
from ..forks import current_process, inherited

try:
    from .. import _native
except ImportError:
    _HAS_EXTENSION = False
else:
    _HAS_EXTENSION = True

ALIGNMENT = 64

_WORD = struct.Struct("<Q")


def _array_interface(address: int, size: int) -> dict[str, object]:
    return {"version": 3, "typestr": "|u1", "shape": (size,), "data": (address, False)}


class Memory:
    """A mapping, which ends with its last block. In a forked child its pages are private."""

    mapping: _native.Mapping
    """Missing without the extension, where the memory serves only TCP."""
    is_pool = False
    """Whether the program chose its size, so that it may be pinned whole."""

    def __init__(self, pages: NDArray[np.uint8]) -> None:
        self.bytes = pages.data
        self.size = len(pages)
        self.address: int = pages.__array_interface__["data"][0]
        self.process = current_process()

    @classmethod
    def create(cls, size: int, is_shared: bool = True) -> Memory:
        """Shared memory has a memfd, through which a peer on shm can map it too."""
        try:
            if _HAS_EXTENSION:
                return cls.of(_native.create_mapping(size, is_shared), size)
            return cls(np.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY), np.uint8))
        except OSError as error:
            raise exhausted(f"Cannot map {size:,} bytes: {error}.") from error

    @classmethod
    def of(cls, mapping: _native.Mapping, size: int) -> Memory:
        interface = _array_interface(_native.mapping_address(mapping), size)
        memory = cls(np.asarray(SimpleNamespace(mapping=mapping, __array_interface__=interface)))
        memory.mapping = mapping
        return memory

    def atomic(self, offset: int, operand: int, swap: int | None) -> int:
        """Adds the operand, or with `swap` compares with it. Returns the word's old value."""
        if _HAS_EXTENSION:
            return _native.mapping_atomic(self.mapping, offset, operand, swap)
        old: int = _WORD.unpack_from(self.bytes, offset)[0]
        if swap is None or old == operand:
            _WORD.pack_into(self.bytes, offset, (old + operand) % 2**64 if swap is None else swap)
        return old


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
        self.grants: set[int] = set()
        """The ids of the grant objects through which a peer can reach it."""
        self._on_release = on_release

    def __del__(self) -> None:
        self._on_release()

    @property
    def __array_interface__(self) -> dict[str, object]:
        return _array_interface(self.memory.address + self.offset, self.size)

    def view(self) -> NDArray[np.uint8]:
        return np.asarray(self)


class Span:
    """The part of a block that an array views."""

    def __init__(self, block: Block, array: Array) -> None:
        self.block = block
        self.address: int = array.__array_interface__["data"][0]
        self.offset = self.address - block.memory.address
        """In the block's memory."""
        self.size = array.nbytes

    @classmethod
    def grantable(cls, array: Array, is_written: bool, what: str) -> Span:
        span = cls(block_of(array, is_written, what), array)
        if span.size == 0:
            raise invalid(f"{what} is empty. It needs at least one byte.")
        return span

    def to_block(self) -> Block:
        """A block that can be moved again. It refers to the first, so that a long rally builds no chain."""
        block = Block(self.block.memory, self.offset, self.size, lambda: None)
        block.first = self.block.first or self.block
        return block


def _owner_of(array: object) -> object:
    while isinstance(array, np.ndarray):
        array = array.base
    return array


def block_of(array: Array, is_written: bool, what: str) -> Block:
    """Checks an array that the program gave. `what` names it in errors."""
    block = _owner_of(array)
    if type(block) is not Block:
        raise invalid(f"{what} must come from pool.empty() or pool.alloc(), or have arrived as a block.")
    if block.is_moved:
        raise RpcError("FAILED_PRECONDITION", f"{what} has been moved already.")
    if block.memory.process.is_parent:
        raise inherited(what, "Copy it into a new array of the pool.")
    flags = array.flags
    if not flags.c_contiguous:
        raise invalid(f"{what} must have adjacent elements, in row-major order.")
    if is_written and not flags.writeable:
        raise invalid(f"{what} is read-only.")
    return block


def span_of(array: Array) -> Span:
    """For an array that has passed `block_of`, or a part of one."""
    return Span(cast(Block, _owner_of(array)), array)


def bytes_view(array: Array) -> NDArray[np.uint8]:
    """Of a contiguous array."""
    return np.asarray(array).reshape(-1).view(np.uint8)


def from_any_thread(loop: asyncio.AbstractEventLoop) -> Callable[[Callable[[], object]], None]:
    """Returns the means to have a function run by the loop, which must be this thread's."""
    own_thread = threading.get_ident()

    def schedule(function: Callable[[], object]) -> None:
        # A loop that is closed has no use for the news.
        with suppress(RuntimeError):
            (loop.call_soon if threading.get_ident() == own_thread else loop.call_soon_threadsafe)(function)

    return schedule
