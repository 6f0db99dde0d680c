"""The maps that control frames carry. A peer that sends a malformed one loses its connection."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypeAlias

import numpy as np

from ..encoding.binary import Body, with_attachments_of
from ..encoding.faults import PayloadError
from ..encoding.value_reader import read_value
from ..encoding.value_writer import write_value
from ..errors import CODES, Code, Data, RpcError, exhausted, invalid, protocol_error, shorten
from .frames import U32

MAX_FIELDS_BYTES = 2**20
_MAX_DEPTH = 16
_NUMBERS = (int, float)

Metadata: TypeAlias = Mapping[str, str | bytes]


def encode_fields(fields: Mapping[str, object]) -> bytes:
    return write_value(fields, _MAX_DEPTH, [])


def prefixed(fields: bytes, payload: bytes = b"") -> bytes:
    """The reverse of `Fields.before`."""
    return with_attachments_of(payload, U32.pack(len(fields)) + fields + bytes(-(U32.size + len(fields)) % 8) + payload)


def error_fields(error: RpcError, max_length: int = 16_384) -> dict[str, object]:
    return {"code": CODES.index(error.code) + 1, "message": shorten(error.message, max_length)}


def copy_metadata(metadata: object, what: str) -> dict[str, str | bytes]:
    """Errors give keys, and never values."""
    if not isinstance(metadata, Mapping):
        raise invalid(f"{what} must be a dict.")
    for key, value in metadata.items():
        if not isinstance(key, str) or not isinstance(value, str | bytes):
            raise invalid(f"{what} must map str to str or bytes, but {key!r} does not.")
    return dict(metadata)


def within_metadata_limit(fields: bytes, max_bytes: int, what: str) -> bytes:
    if len(fields) > max_bytes:
        remedy = "Raise max_metadata_bytes on both ends, or move it into the payload."
        raise exhausted(f"{what} takes {len(fields):,} bytes, over the limit of {max_bytes:,}. {remedy}")
    return fields


class Fields:
    def __init__(self, body: Body, max_bytes: int = MAX_FIELDS_BYTES) -> None:
        if len(body) > max_bytes:
            raise protocol_error(f"fields of {len(body):,} bytes are over their limit")
        try:
            self._map = read_value(body, _MAX_DEPTH)
        except PayloadError as error:
            raise protocol_error(f"its fields are malformed: {error}") from None
        if type(self._map) is not dict:
            raise protocol_error("its fields are no map")

    @classmethod
    def before(cls, body: Body, max_bytes: int = MAX_FIELDS_BYTES) -> tuple[Fields, Body]:
        """Prefixed fields, and the payload that follows them."""
        end = U32.size + (U32.unpack_from(body)[0] if len(body) >= U32.size else 0)
        payload_at = end + -end % 8
        if payload_at > len(body):
            raise protocol_error("its fields are longer than their frame")
        return cls(body[U32.size : end], max_bytes), with_attachments_of(body, body[payload_at:])

    def __contains__(self, key: str) -> bool:
        return key in self._map

    def get(self, key: str) -> Data:
        """Unchecked."""
        return self._map.get(key)

    def text(self, key: str) -> str:
        found = self._map.get(key)
        if not isinstance(found, str):
            raise _bad(key)
        return found

    def names(self, key: str) -> list[str]:
        found = self._map.get(key)
        if not isinstance(found, list) or not all(isinstance(name, str) for name in found):
            raise _bad(key)
        return found

    def integer(self, key: str, least: int = 0, most: int = 2**53) -> int:
        found = self._map.get(key)
        if type(found) not in _NUMBERS or not least <= found <= most or found % 1:
            raise _bad(key)
        return int(found)

    def metadata(self, key: str) -> dict[str, str | bytes]:
        found = self._map.get(key)
        if not isinstance(found, dict):
            raise _bad(key)
        for name, value in found.items():
            if type(value) is str and type(name) is str:
                continue
            if isinstance(value, np.ndarray) and value.dtype == np.uint8:
                found[name] = value = value.tobytes()
            if not isinstance(name, str) or not isinstance(value, str | bytes):
                raise _bad(key)
        return found

    def error(self) -> RpcError:
        number = self.integer("code")
        code: Code = CODES[number - 1] if 1 <= number <= len(CODES) else "UNKNOWN"
        return RpcError(code, self.text("message"))


def _bad(key: str) -> RpcError:
    return protocol_error(f"the field {key} is missing or malformed")
