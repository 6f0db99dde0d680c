import enum
import random
import struct
import tracemalloc
from collections import OrderedDict
from datetime import UTC, datetime, timedelta, timezone

import msgpack
import numpy as np
import pytest

from rdma_rpc import value
from rdma_rpc.encoding.faults import PayloadError

RICH = {"a": [1, 2**40, 2**70, "é\ud800"], "m": {1: {2}}, "t": datetime(2020, 1, 1, tzinfo=UTC), "v": np.ones(3, "f4")}


def round_trip(sent, max_depth=128):
    return value().decode(value().encode(sent, max_depth), max_depth)


def side_table(body, patch, data=b""):
    packed = msgpack.packb([body, patch])
    return struct.pack("<II", 0xC1, len(packed)) + packed + data


def refusal_of(action, *arguments):
    with pytest.raises(PayloadError) as caught:
        action(*arguments)
    return str(caught.value.as_rpc_error("INVALID_ARGUMENT", "It"))


def nested(depth):
    return [nested(depth - 1)] if depth else 0


def test_subclasses_and_numpy_scalars_travel_as_what_they_are():
    level, colour = enum.IntEnum("Level", "LOW"), enum.StrEnum("Colour", "RED")
    sent = [level.LOW, OrderedDict({colour.RED: colour.RED}), np.float64(1), np.bool_(True), np.uint64(2**63), (1,)]
    assert repr(round_trip(sent)) == repr([1, {"red": "red"}, 1.0, True, 2**63, [1]])


def test_a_datetime_arrives_as_the_same_instant():
    sent = datetime(1969, 7, 20, 21, 17, 40, 1999, timezone(timedelta(hours=1)))
    assert round_trip(sent) == datetime(1969, 7, 20, 20, 17, 40, 1000, UTC)


def test_the_sender_s_value_is_left_unchanged():
    before = repr(RICH)
    assert repr(round_trip(RICH)) == before == repr(RICH)


@pytest.mark.parametrize(
    ("sent", "words"),
    [
        ({"a": [0, print]}, "value['a'][1]: it is of the type builtin_function_or_method"),
        (datetime(2020, 1, 1), "without a time zone"),
        (np.array(1.0), "it has 0 dimensions"),
        (np.zeros(1, bool), "no typed array of bool"),
        (np.ma.array([1], mask=[True]), "mask would be lost"),
        (np.timedelta64(1, "s"), "timedelta64"),
    ],
)
def test_what_cannot_travel_is_refused_with_its_path(sent, words):
    assert words in refusal_of(value().encode, sent, 128)


def test_nesting_is_bounded_on_both_ends():
    cycle = []
    cycle.append(cycle)
    assert round_trip([b"", nested(255)], 256)[1] == nested(255)
    for too_deep in cycle, nested(257):
        assert refusal_of(value().encode, too_deep, 256).startswith("RESOURCE_EXHAUSTED")
    for message in b"\x91" * 4 + b"\0", b"\x91" * 5000 + b"\0", side_table(nested(4), [0]):
        assert "nested more than 3 deep" in refusal_of(value().decode, message, 3)


@pytest.mark.parametrize(
    ("message", "words"),
    [
        (b"\x01\x02", "no plain MessagePack"),
        (b"\xc4\x01a", "no plain MessagePack"),
        (b"\xd6\xff\0\0\0\0", "no plain MessagePack"),
        (b"\x81\x01\x02", "no plain MessagePack"),
        (b"\xc1", "header"),
        (side_table([1], [0, -1, 1]), "does not fit"),
        (side_table(3, 23, bytes(8)), "no whole number"),
        (side_table(0, 23, bytes(13)), "bytes follow"),
        (side_table(float("nan"), 5), "Date that is invalid"),
        (side_table([1, True], [7]), "equal in Python"),
        (
            side_table([f"{n * (2**61 - 1):x}" for n in range(300)], [7, *(x for n in range(300) for x in (n, 3))]),
            "hash",
        ),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_a_malformed_message_is_refused(message, words):
    assert words in refusal_of(value().decode, message, 128)


def test_lengths_that_are_only_claimed_take_no_memory():
    message = (b"\xdd" + struct.pack(">I", 60_000)) * 100 + bytes(60_000)
    tracemalloc.start()
    refusal_of(value().decode, message, 128)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2**20


def test_the_number_of_values_is_bounded():
    message = b"\xdd" + struct.pack(">I", 2**24) + b"\xc0" * 2**24
    assert refusal_of(value().decode, message, 128).startswith("RESOURCE_EXHAUSTED")


def test_damaged_messages_give_a_value_or_a_payload_error():
    whole, chance, refused = value().encode(RICH, 8), random.Random(1), 0
    for _ in range(5000):
        message = bytearray(whole)
        for _ in range(chance.randint(1, 3)):
            message[chance.randrange(len(whole))] = chance.choice([chance.randrange(32), chance.randrange(256)])
        try:
            value().decode(bytes(message), 8)
        except PayloadError:
            refused += 1
    assert 0 < refused < 5000
