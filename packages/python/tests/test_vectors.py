"""The vectors of docs/protocol, which Node.js is tested against too. A failure here is a break of the protocol."""

import asyncio
import json
import re
import struct
from datetime import UTC, datetime
from pathlib import Path

import msgpack
import numpy as np
import pytest

from rdma_rpc import BigInt, Keepalive, Limits, Server, list_of, value
from rdma_rpc import struct as struct_of
from rdma_rpc.encoding.schemas import Schema
from rdma_rpc.encoding.tensors import OpenTensor

VECTORS = Path(__file__).parents[3] / "docs/protocol/vectors"

VALUES = {
    "undefined": [None],
    "negative zero": -0.0,
    "long integer": 2**53,
    "bigint": 5,
    "huge bigint": -(0xAB << 64),
    "lone surrogate": "a\ud800",
    "Latin-1": "é" * 65,
    "UTF-16": "山" * 65,
    "run of uint8": [1] * 64,
    "run of uint16": [256] * 64,
    "run of int32": [-2] * 64,
    "run of float64": [0.5] * 64,
    "Date": datetime(1969, 12, 31, 23, 59, 59, 1000, UTC),
    "Map": {1: 2},
    "Set": {1},
    "__proto__": {"__proto__": 1},
    "bare object": {"a": 1},
    **dict.fromkeys(["ArrayBuffer", "DataView", "Buffer"], b"\1\2"),
    **dict.fromkeys(["Uint8Array", "Uint8ClampedArray"], np.uint8([254])),
    "Int8Array": np.int8([-2]),
    "Uint16Array": np.uint16([0x0102]),
    "Int16Array": np.int16([-2]),
    "Uint32Array": np.uint32([0x01020304]),
    "Int32Array": np.int32([-2]),
    "Float32Array": np.float32([1]),
    "Float64Array": np.float64([1]),
    "BigUint64Array": np.uint64([0x0102]),
    "BigInt64Array": np.int64([-2]),
    "Float16Array": np.float16([1]),
    "integer beyond 2^53": 2**53 + 1,
    "short bigint": -2,
    "timestamp 32": datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC),
    "timestamp 64": datetime(1970, 1, 1, 0, 0, 1, 1000, UTC),
    "map with other keys": {"b": 1, "1": 2, 3: 4},
    "byte order mark": "\ufeffa",
}
VALUE_VECTORS = {it["name"]: bytes.fromhex(it["hex"]) for it in json.loads((VECTORS / "values.json").read_bytes())}


def tokens_of(message):
    """What a message says, whichever widths its writer chose."""
    return msgpack.unpackb(message, raw=True, strict_map_key=False)


@pytest.mark.parametrize("name", [name for name in VALUE_VECTORS if name != "Tensor"])
def test_a_value_of_each_kind_is_read(name):
    assert repr(value().decode(VALUE_VECTORS[name], 8)) == repr(VALUES[name])


def test_a_value_of_each_kind_that_python_has_is_written():
    arrays = [name for name in VALUES if name.endswith("Array") and name != "Uint8ClampedArray"]
    for name in [*arrays, "long integer", "huge bigint", "lone surrogate", "Date", "Set", "Buffer", "short bigint"]:
        sent = BigInt(VALUES[name]) if "bigint" in name else VALUES[name]
        assert tokens_of(value().encode(sent, 8)) == tokens_of(VALUE_VECTORS[name]), name
    bits = OpenTensor("bfloat16", np.uint16([[0x3F80, 0x4000]]))
    assert value().encode(bits, 8) == VALUE_VECTORS["Tensor"]


RECORDS = [
    [{"id": 7, "name": "Zoë", "note": "山", "state": "paid", "data": b"\1\2"}],
    None,
    {"at": datetime(1970, 1, 1, 0, 0, 0, 2000, UTC), "none": {}},
    {"a": -2},
    {"case": "b", "value": "😀"},
    [True] * 255,
    [None, "a"],
    np.int8([[-2]]),
]


def test_the_record_layout():
    for vector, expected in zip(json.loads((VECTORS / "records.json").read_bytes()), RECORDS, strict=True):
        schema, message = Schema(vector["description"]), bytes.fromhex(vector["hex"])
        assert schema.decode(message, 8) == expected
        # The writer of an embedded value chooses its widths.
        assert schema.decode(written := schema.encode(expected, 8), 8) == expected
        assert written == message or "bytes" in vector["description"]
    assert list_of("string").id == "schema:80c2f9df368a10a4"


def recorded_frames():
    entries = re.findall(r"^([<>]) (.*)\n((?:  .*\n)+)", (VECTORS / "conversation.txt").read_text(), re.MULTILINE)
    return [(side, title, bytes.fromhex(text.replace(".", "0"))) for side, title, text in entries]


POINT = struct_of({"id": "u32", "name": "string", "weights": "f32[]"})
MOVE_CALL = 8


def recorded_server():
    server = Server(limits=Limits(stream_window_bytes=128), keepalive=Keepalive(interval=3600))

    @server.method("recorded/echo")
    async def echo(request, call):
        if "trace" in call.metadata:
            call.reply_metadata["seen"] = call.metadata["trace"]
        return request

    server.method("recorded/move", input=POINT, output=POINT)(lambda it, call: it | {"id": it["id"] + 1})

    @server.method("recorded/fail")
    async def fail(key, call):
        raise call.error("missing", len(key), "NOT_FOUND")

    @server.method("recorded/count")
    def count(limit, call):
        yield from range(limit)

    server.method("recorded/sum")(lambda items, call: sum(items) + 1)
    server.method("recorded/note")(lambda note, call: None)
    return server


async def test_a_server_answers_the_recorded_client():
    # The calls of a Buffer, a channel and a region, and the server's own grant and regions.
    beyond_python = {4, 16, 18}
    async with recorded_server() as server:
        port = int((await server.listen("tcp://127.0.0.1:0")).rpartition(":")[2])
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        received = b""
        for side, title, data in recorded_frames():
            if (side, title) == (">", "preamble"):
                writer.write(data)
            elif title == "preamble":
                assert await reader.readexactly(len(data)) == data
            elif struct.unpack_from("<I", data, 8)[0] in beyond_python or (side, title) == ("<", "grant"):
                continue
            elif side == ">":
                writer.write(struct.pack("<I", len(data) << 8 | 1) + data)
            else:
                received = received or await reader.readexactly(
                    struct.unpack("<I", await reader.readexactly(4))[0] >> 8
                )
                end = 12 + struct.unpack_from("<I", received)[0]
                frame, received = received[:end], received[end:]
                if title == "welcome":
                    ours, recorded = value().decode(frame[12:], 8), value().decode(data[12:], 8) | {"regions": []}
                    assert {key: ours[key] for key in recorded} == recorded
                elif struct.unpack_from("<I", data, 8)[0] == MOVE_CALL:
                    # msgpack gives the embedded array a shorter header than Node.js does.
                    assert frame[4:12] == data[4:12]
                    assert repr(POINT.decode(frame[12:], 8)) == repr(POINT.decode(data[12:], 8))
                else:
                    assert frame.hex() == data.hex(), title
        writer.close()
