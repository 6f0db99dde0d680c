"""A payload that has been taken over from the program, which may now change its value."""

from __future__ import annotations

import numpy as np

from ..encoding.binary import Body, WithAttachments, WithSpans, attach
from ..encoding.payloads import Payload
from ..encoding.snapshot import snapshot
from ..errors import Code, Data
from .host import Host


class Captured:
    """A caller's input, or a result that middleware may read. It is encoded if its payload is known, else copied."""

    __slots__ = ("_host", "_payload", "_about", "_body", "_copies")

    def __init__(self, host: Host, payload: Payload | None, value: object, code: Code, what: str, method: str) -> None:
        self._host = host
        self._payload = payload
        self._about = code, what, method
        references = host.memory.references_sent
        self._body = None if payload is None else host.encode(payload, value, code, what, method)
        # Moved blocks and regions cannot be decoded from a message of this end's own.
        needs_copy = self._body is None or type(self._body) is WithSpans or references != host.memory.references_sent
        self._copies = (snapshot(value),) if needs_copy else ()

    def copy(self) -> Data:
        """The value, as a peer in Python would get it."""
        body: Body | None = self._body
        if self._copies or self._payload is None or body is None:
            return self._copies[0]
        if isinstance(body, WithAttachments):
            body = attach(
                body, [np.frombuffer(it, np.uint8).copy() for it in body.attachments], [], body.attached_bytes
            )
        return self._host.decode(self._payload, body, *self._about)

    def body_for(self, host: Host, payload: Payload) -> bytes:
        """A client may have reconnected meanwhile, to a server with other limits and other grants."""
        if self._body is not None and host is self._host:
            return self._body
        if self._copies or self._body is None:
            return host.encode(payload, self._copies[0], *self._about)
        host.check_size(self._body, *self._about[1:])
        return self._body
