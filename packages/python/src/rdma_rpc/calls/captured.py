"""A payload that has been taken over from the program, which may now change its value."""

from __future__ import annotations

from ..encoding.binary import WithSpans, as_received
from ..encoding.payloads import Payload
from ..encoding.snapshot import snapshot
from ..errors import Data
from .host import Host


class CapturedInput:
    """A caller's input. It is encoded at once if its payload is known, and copied otherwise."""

    __slots__ = ("_host", "_payload", "_name", "_body", "_copies")

    def __init__(self, host: Host, payload: Payload | None, name: str, value: object) -> None:
        self._host = host
        self._payload = payload
        self._name = name
        self._body = None
        references = host.memory.references_sent
        if payload is not None:
            self._body = host.encode(payload, value, "INVALID_ARGUMENT", "input", name)
        # Moved blocks and regions cannot be decoded from a message of this end's own.
        needs_copy = self._body is None or type(self._body) is WithSpans or references != host.memory.references_sent
        self._copies = (snapshot(value),) if needs_copy else ()

    def copy(self) -> Data:
        if self._copies or self._payload is None or self._body is None:
            return self._copies[0]
        return self._host.decode(self._payload, as_received(self._body), "INVALID_ARGUMENT", "input", self._name)

    def body_for(self, host: Host, payload: Payload) -> bytes:
        """The client may have reconnected meanwhile, to a server with other limits and other grants."""
        if self._body is not None and host is self._host:
            return self._body
        if self._copies or self._body is None:
            return host.encode(payload, self._copies[0], "INVALID_ARGUMENT", "input", self._name)
        host.check_size(self._body, "input", self._name)
        return self._body
