from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

from ..errors import Data
from .binary import Body, bytes_of
from .value_reader import read_value
from .value_writer import write_value

# An input that was left out. It arrives as `undefined`, where None arrives as `null`.
NOTHING = object()


class Payload(ABC):
    """An encoding. Both methods raise PayloadError."""

    id: str
    description: list[str | int] | None = None
    """Of a schema."""

    @abstractmethod
    def encode(self, value: object, max_depth: int) -> bytes: ...

    @abstractmethod
    def decode(self, body: Body, max_depth: int) -> Data: ...

    def describe(self) -> dict[str, object]:
        return {"encoding": self.id}


class _Value(Payload):
    id = "msgpack"

    def encode(self, value: object, max_depth: int) -> bytes:
        return b"" if value is NOTHING else write_value(value, max_depth)

    def decode(self, body: Body, max_depth: int) -> Data:
        return read_value(body, max_depth)


class _Bytes(Payload):
    id = "bytes"

    def encode(self, value: object, max_depth: int) -> bytes:
        return bytes_of(value)

    def decode(self, body: Body, max_depth: int) -> Data:
        return bytes(body)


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
