from __future__ import annotations

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field

from ..encoding.binary import Body, WithAttachments, WithSpans, size_of
from ..encoding.faults import PayloadError
from ..encoding.payloads import Payload
from ..errors import Code, Data, RpcError, exhausted
from ..load.budget import Account
from ..memory.connection_memory import ConnectionMemory
from ..memory.one_sided import OneSided
from ..memory.region import payloads
from ..memory.spans import OutgoingSpans
from ..options import Limits
from ..wire.outbox import Outbox
from .endpoint import Endpoint


@dataclass(slots=True)
class Peer(OneSided):
    """The other end of a connection."""

    address: str
    transport: str
    certificate: Mapping[str, object] | None
    """As ssl.SSLSocket.getpeercert() gives it."""
    auth: Data = None
    """What `authenticate` returned."""
    _memory: ConnectionMemory = field(init=False, repr=False, compare=False)


@dataclass(frozen=True, slots=True)
class Terms:
    """What the two ends have agreed on in their handshake. It bounds what this end sends."""

    max_message_bytes: int = 0
    max_metadata_bytes: int = 0
    max_depth: int = 0
    peer_window_bytes: int = 0


class Host(ABC):
    """What calls use of their connection."""

    # Python reads the attributes of an object more slowly once about 30 of them are in its dictionary.
    __slots__ = ("loop", "limits", "terms", "endpoint", "account", "outbox", "memory", "outgoing_spans", "peer")

    loop: asyncio.AbstractEventLoop
    limits: Limits
    terms: Terms
    endpoint: Endpoint
    account: Account
    outbox: Outbox
    memory: ConnectionMemory
    outgoing_spans: OutgoingSpans
    peer: Peer
    buffered_bytes: int
    """The windows of the streams that this end receives."""
    peer_has_drained: bool
    is_winding_down: bool
    """Whether either end has begun a graceful close. Until then `note_progress` does nothing."""
    closed_by: RpcError | None

    @abstractmethod
    def note_progress(self) -> None:
        """A call has ended, which a graceful close may be waiting for."""

    @abstractmethod
    def count_transit(self) -> None:
        """Tells the memory budget what waits to be sent."""

    def encode(self, payload: Payload, value: object, code: Code, what: str, method: str) -> bytes:
        terms = self.terms
        payloads.home = self.memory.weak
        try:
            body = payload.encode(value, terms.max_depth)
        except PayloadError as error:
            raise error.as_rpc_error(code, f"The {what} of {method} cannot be sent") from None
        if type(body) is not bytes or len(body) > terms.max_message_bytes:
            self.check_size(body, what, method)
        return body

    def check_size(self, body: bytes, what: str, method: str) -> None:
        if size_of(body) > self.terms.max_message_bytes:
            problem = f"it takes {size_of(body):,} bytes, over the limit of {self.terms.max_message_bytes:,}"
            remedy = "Raise max_message_bytes on both ends, or stream it."
            raise exhausted(f"The {what} of {method} cannot be sent: {problem}. {remedy}")

    async def offer(self, call_id: int, body: WithSpans, what: str, method: str) -> None:
        """Has the peer take a message's spans. The message must follow at once."""
        try:
            await self.outgoing_spans.offer(call_id, body.spans)
        except RpcError as error:
            raise RpcError(error.code, f"The {what} of {method} cannot be sent: {error.message}") from None

    def decode(self, payload: Payload, body: Body, code: Code, what: str, method: str) -> Data:
        payloads.home = self.memory.weak
        try:
            if (len(body) if type(body) is bytes else size_of(body)) > self.limits.max_message_bytes:
                raise PayloadError("it is over max_message_bytes", is_limit=True)
            return payload.decode(body, self.limits.max_depth)
        except PayloadError as error:
            raise error.as_rpc_error(code, f"The {what} of {method} cannot be read") from None
        finally:
            # A block is released with the program's last view, whatever still refers to its message.
            if type(body) is not bytes and isinstance(body, WithAttachments):
                body.attachments.clear()
                if type(body) is WithSpans:
                    body.spans.clear()
