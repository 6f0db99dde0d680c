from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import Data
from .binary import LEAST_ATTACHMENT_BYTES, Attachments, Body, attachments_of, bytes_of, outgoing
from .faults import NOTHING, PayloadError
from .value_reader import read_value
from .value_writer import write_value


class Payload(ABC):
    """An encoding. Both methods raise PayloadError."""

    id: str
    description: list[str | int] | None = None
    """Of a schema."""
    protobuf_files: Sequence[bytes] = ()
    """Of a protobuf message: the serialized descriptors of its file and all imports, each after its own imports."""

    @abstractmethod
    def encode(self, value: object, max_depth: int) -> bytes: ...

    @abstractmethod
    def decode(self, body: Body, max_depth: int) -> Data: ...


class _Value(Payload):
    id = "msgpack"

    def encode(self, value: object, max_depth: int) -> bytes:
        attachments: Attachments = []
        head = b"" if value is NOTHING else write_value(value, max_depth, attachments)
        return outgoing(head, attachments) if attachments else head

    decode = staticmethod(read_value)


class _Bytes(Payload):
    id = "bytes"

    def encode(self, value: object, max_depth: int) -> bytes:
        data = bytes_of(value)
        return data if len(data) < LEAST_ATTACHMENT_BYTES else outgoing(b"", [data])

    def decode(self, body: Body, max_depth: int) -> Data:
        attachments = attachments_of(body)
        if len(attachments) > (0 if body else 1):
            raise PayloadError("it has more than one run of bytes")
        return attachments[0].tobytes() if attachments else bytes(body)


VALUE = _Value()
BYTES = _Bytes()
BY_ID: dict[str, Payload] = {payload.id: payload for payload in (VALUE, BYTES)}


@dataclass(frozen=True)
class Streamed:
    item: Payload


def value() -> Payload:
    """Any plain value."""
    return VALUE


def bytes_() -> Payload:
    """One run of bytes: what Node.js calls bytes()."""
    return BYTES


def stream(item: Payload) -> Streamed:
    """An input or output of any number of items."""
    return Streamed(item)
