from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Protocol, TypeAlias

from ..errors import RpcError, unavailable
from .address import Address
from .remote_memory import RemoteMemory

# Each link's set-up names the version, and refuses a peer of any other.
PROTOCOL_VERSION = 2
# How long a closing link may take to deliver its last batches.
LINGER_SECONDS = 2


class Receiver(Protocol):
    def on_batch(self, batch: memoryview, slot: int = -1) -> None:
        """With a slot, the bytes are a segment of that slot's message. They are reused once this returns."""

    def on_writable(self) -> None: ...

    def on_close(self, error: RpcError) -> None: ...


class Link(ABC):
    """Everything above a link exists once, and never asks which link it has."""

    max_batch_bytes: int
    memory: RemoteMemory
    certificate: Mapping[str, object] | None = None

    def __init__(self, address: Address) -> None:
        self.address = address
        """The peer's."""
        self.loop = asyncio.get_running_loop()
        self.released = asyncio.Event()
        """Set once its descriptors and memory are gone."""
        self._receiver: Receiver | None = None

    @abstractmethod
    def start(self, receiver: Receiver) -> None: ...

    @abstractmethod
    def send(self, batch: bytes) -> bool:
        """Takes the whole batch, or else nothing, and then calls `on_writable` when it is worth another try."""

    @abstractmethod
    def close(self, lingers: bool) -> None:
        """The receiver hears no more. If it `lingers`, what was sent gets time to arrive."""

    def _fail(self, error: RpcError) -> None:
        receiver = self._receiver
        self.close(lingers=False)
        if receiver is not None:
            receiver.on_close(error)

    def _lost(self, why: object) -> RpcError:
        return unavailable(f"The connection to {self.address} was lost: {why}.")


class Arrival(Protocol):
    """A client that has reached a listener."""

    async def accept(self) -> Link: ...

    async def refuse(self, reason: str) -> None: ...

    def discard(self) -> None:
        """Frees whatever no link has taken over."""


class Listener(Protocol):
    address: Address

    def close(self) -> None: ...


OnArrival: TypeAlias = Callable[[Arrival], None]


def other_version(address: Address, version: int) -> RpcError:
    versions = f"speaks version {version} of the protocol, and this end version {PROTOCOL_VERSION}"
    return RpcError("FAILED_PRECONDITION", f"{address} {versions}. Upgrade rdma-rpc on the older end.")
