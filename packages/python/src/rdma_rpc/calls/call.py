from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeAlias

from ..errors import Code, Data, RpcError
from .host import Peer


class Call(ABC):
    """A handler's second argument."""

    method: str
    peer: Peer
    metadata: dict[str, str | bytes]
    reply_metadata: dict[str, str | bytes]
    """To fill. It leaves before the next item, the result or the error."""
    cancelled: bool
    """Whether the call was cancelled, ran out of time or lost its connection. A handler in a thread may check it."""

    @property
    @abstractmethod
    def remaining(self) -> float:
        """Seconds until the deadline, or infinity."""

    def error(self, reason: str, data: object = None, code: Code = "FAILED_PRECONDITION") -> RpcError:
        """An error to raise, which the caller can tell by its reason."""
        return RpcError(code, f"{self.method} failed: {reason}.", reason, data)


Handler: TypeAlias = Callable[[Data, Call], Data]
