"""The vectors of docs/protocol, which Node.js is tested against too. A failure here is a break of the protocol."""

import asyncio
import json
import re
import struct
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

from rdma_rpc import Keepalive, Limits, Server, list_of, value
from rdma_rpc import struct as struct_of
from rdma_rpc.encoding.schemas import Schema

VECTORS = Path(__file__).parents[3] / "docs/protocol/vectors"

VALUES = {
    1: [None],
    2: -0.0,
    3: -(0xAB << 64),
    4: "a\ud800",
    5: datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC),
    6: {1: 2},
    7: {1},
    8: {"__proto__": 1},
    9: {"a": 1},
    **dict.fromkeys([11, 12, 13], b"\1\2"),
    **dict.fromkeys([16, 17], np.uint8([254])),
    18: np.int8([-2]),
    19: np.uint16([0x0102]),
    20: np.int16([-2]),
    21: np.uint32([0x01020304]),
    22: np.int32([-2]),
    23: np.float32([1]),
    24: np.float64([1]),
    25: np.uint64([0x0102]),
    26: np.int64([-2]),
    27: np.float16([1]),
}
# Python has no type of their own for these.
ONLY_READ = (1, 2, 9, 11, 12, 13, 17)


@pytest.mark.parametrize("vector", json.loads((VECTORS / "values.json").read_text()), ids=lambda it: it["javascript"])
def test_a_value_of_each_kind(vector):
    message, expected = bytes.fromhex(vector["hex"]), VALUES[vector["kind"]]
    assert repr(value().decode(message, 8)) == repr(expected)
    assert (value().encode(expected, 8) == message) == (vector["kind"] not in ONLY_READ)


RECORDS = [
    [{"id": 7, "name": "Zoë", "note": "山", "state": "paid", "data": b"\1\2"}],
    None,
    {"at": datetime(1970, 1, 1, 0, 0, 0, 2000, UTC), "none": {}},
    {"a": -2},
    {"case": "b", "value": "😀"},
    [True] * 255,
    [None, "a"],
]


def test_the_record_layout():
    for vector, expected in zip(json.loads((VECTORS / "records.json").read_bytes()), RECORDS, strict=True):
        schema, message = Schema(vector["description"]), bytes.fromhex(vector["hex"])
        assert (schema.encode(expected, 8), schema.decode(message, 8)) == (message, expected)
    assert list_of("string").id == "schema:80c2f9df368a10a4"


def recorded_frames():
    entries = re.findall(r"^([<>]) (.*)\n((?:  .*\n)+)", (VECTORS / "conversation.txt").read_text(), re.MULTILINE)
    return [(side, title, bytes.fromhex(text.replace(".", "0"))) for side, title, text in entries]


def recorded_server():
    server = Server(limits=Limits(stream_window_bytes=128), keepalive=Keepalive(interval=3600))

    @server.method("recorded/echo")
    async def echo(request, call):
        if "trace" in call.metadata:
            call.reply_metadata["seen"] = call.metadata["trace"]
        return request

    point = struct_of({"id": "u32", "name": "string", "weights": "f32[]"})
    server.method("recorded/move", input=point, output=point)(lambda it, call: it | {"id": it["id"] + 1})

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
                else:
                    assert frame.hex() == data.hex(), title
        writer.close()
