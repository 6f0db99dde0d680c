"""The layout of a struct of scalars, strings and the commonest arrays."""

from __future__ import annotations

import struct

from ..errors import Data
from .binary import Body, array_of_bytes, bytes_of, bytes_of_array
from .faults import PayloadError
from .schema_leaves import check_array, check_mapping, encode_text, pack_scalar
from .schema_types import ARRAYS, SCALARS, Type

_ALIGNMENTS = {"string": 1, "bytes": 1, "u32[]": 4, "i32[]": 4, "f32[]": 4, "f64[]": 8}


def is_flat(type: Type) -> bool:
    kinds = {part.kind for part in type.parts}
    return type.kind == "struct" and "date" not in kinds and kinds <= {*SCALARS, *_ALIGNMENTS}


class FlatLayout:
    def __init__(self, type: Type) -> None:
        self._names = type.names
        self._fields = [(name, part.kind) for name, part in type.members.items()]
        self._contents = [(name, kind) for name, kind in self._fields if kind in _ALIGNMENTS]
        self._fixed = struct.Struct(
            "<" + "".join(SCALARS.get(kind, SCALARS["u32"]).format[1] for _, kind in self._fields)
        )

    def write(self, value: object, max_depth: int) -> bytes:
        record = check_mapping(value)
        fixed: list[bytes] = []
        contents: list[bytes | memoryview] = []
        end = self._fixed.size
        for name, kind in self._fields:
            try:
                if name not in record:
                    raise PayloadError("it is missing")
                if kind in SCALARS:
                    fixed.append(pack_scalar(kind, record[name]))
                    continue
                content = _content_of(kind, record[name])
                fixed.append(pack_scalar("u32", len(content)))
            except PayloadError as error:
                error.within(name)
                raise
            padding = bytes(-end % _ALIGNMENTS[kind])
            contents += padding, content
            end += len(padding) + len(content)
        return b"".join([*fixed, *contents])

    def read(self, body: Body, max_depth: int) -> Data:
        end = self._fixed.size
        if len(body) < end:
            raise PayloadError("it is shorter than its fields")
        record = dict(zip(self._names, self._fixed.unpack_from(body), strict=True))
        for name, kind in self._contents:
            start = end + -end % _ALIGNMENTS[kind]
            end = start + record[name]
            content = memoryview(body)[start:end]
            if kind in ARRAYS:
                record[name] = array_of_bytes(content, ARRAYS[kind])
            else:
                record[name] = str(content, "utf-8", "replace") if kind == "string" else content.tobytes()
        if end != len(body):
            raise PayloadError("its length is not that of its fields")
        return record


def _content_of(kind: str, value: object) -> bytes | memoryview:
    if kind in ARRAYS:
        return bytes_of_array(check_array(kind, value))
    return encode_text(value, "utf-8") if kind == "string" else bytes_of(value)
