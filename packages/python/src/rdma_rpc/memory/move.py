from __future__ import annotations

import numpy as np

from ..encoding.binary import Array, Attachment
from ..errors import RpcError, invalid
from ..forks import inherited
from .blocks import Block, Span


class Moved(Attachment):
    """What `move` returns, for one payload."""

    def __init__(self, span: Span, array: Array) -> None:
        self.nbytes, self.dtype, self.shape = span.size, array.dtype, array.shape
        self._span: Span | None = span

    def take(self) -> Span:
        span, self._span = self._span, None
        if span is None:
            raise RpcError("FAILED_PRECONDITION", "A moved array can be sent only once.")
        return span


def move(array: Array) -> Moved:
    """Gives an array's bytes away: put the result in a payload, and use none of its views again.

    It must come from a Pool, or have arrived as a block. Over shm:// nothing is copied.
    """
    block: object = array
    while isinstance(block, np.ndarray):
        block = block.base
    if not isinstance(block, Block):
        raise invalid("move() takes an array from pool.empty(), or a block that has arrived. Send any other as it is.")
    if not array.flags.c_contiguous or array.size == 0:
        raise invalid("move() takes an array whose elements are adjacent, and at least one.")
    if block.memory.process.is_parent:
        raise inherited("The array", "Copy it into a new array of the pool.")
    if block.is_moved:
        raise RpcError("FAILED_PRECONDITION", "The block of this array has been moved already.")
    block.is_moved = True
    array.flags.writeable = False
    return Moved(Span(block, array), array)
