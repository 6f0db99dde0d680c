"""A user's own encoding, as a payload."""

from __future__ import annotations

from collections.abc import Callable

from ..errors import Data, invalid
from .binary import Body
from .faults import PayloadError
from .payloads import BYTES, Payload


class Codec(Payload):
    def __init__(self, id: str, encode: Callable[[Data], object], decode: Callable[[bytes], Data]) -> None:
        # The prefix keeps a user's id from ever matching one of ours.
        self.id = f"codec:{id}"
        self._name = f"the codec {id!r}"
        self._encode = encode
        self._decode = decode

    def encode(self, value: object, max_depth: int) -> bytes:
        try:
            message = self._encode(value)
        except Exception as error:
            raise PayloadError(f"{self._name} could not encode it: {error!r}") from error
        try:
            return BYTES.encode(message, max_depth)
        except PayloadError:
            raise PayloadError(f"{self._name} must encode to bytes, not to {type(message).__name__}") from None

    def decode(self, body: Body, max_depth: int) -> Data:
        message = BYTES.decode(body, max_depth)
        try:
            return self._decode(message)
        except Exception as error:
            raise PayloadError(f"{self._name} could not decode it: {error!r}") from error


def codec(
    id: str, encode: Callable[[Data], bytes | bytearray | memoryview], decode: Callable[[bytes], Data]
) -> Payload:
    """An encoding of your own. The peer's codec must have the same `id`."""
    if not (isinstance(id, str) and id and callable(encode) and callable(decode)):
        raise invalid("codec() takes an id, a function from a value to bytes, and a function from bytes to a value.")
    return Codec(id, encode, decode)
