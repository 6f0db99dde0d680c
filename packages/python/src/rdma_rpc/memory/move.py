from __future__ import annotations

from ..encoding.binary import Array, Attachment
from ..errors import RpcError
from .blocks import Span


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
    span = Span.grantable(array, False, "The array to move")
    if span.block.grants:
        raise RpcError("FAILED_PRECONDITION", "The array to move is granted to a peer. Revoke the grant first.")
    span.block.is_moved = True
    array.flags.writeable = False
    return Moved(span, array)
