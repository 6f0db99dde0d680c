import enum
import os
import random
import struct
import subprocess
import sys
import tracemalloc
from collections import OrderedDict
from datetime import UTC, datetime, timedelta, timezone

import msgpack
import numpy as np
import pytest

from rdma_rpc import BigInt, value
from rdma_rpc.encoding.faults import PayloadError

RICH = {"a": [1, 2**40, 2**70, "é\ud800"], "m": {1: {2}}, "t": datetime(2020, 1, 1, tzinfo=UTC), "v": np.ones(3, "f4")}
RICH["w"] = np.ones((2, 1), "i2")


def round_trip(sent, max_depth=128):
    return value().decode(value().encode(sent, max_depth), max_depth)


def packed(*members):
    """An array, in which each pair stands for an extension."""
    return msgpack.packb([msgpack.ExtType(*it) if type(it) is tuple else it for it in members])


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
    class Moment(datetime):
        pass

    for kind in datetime, Moment:
        sent = kind(1969, 7, 20, 21, 17, 40, 2000, timezone(timedelta(hours=1)))
        assert repr(round_trip(sent)) == repr(datetime(1969, 7, 20, 20, 17, 40, 2000, UTC))


@pytest.mark.parametrize("number", [0, -1, 127, 128, -128, -129, 2**63, 2**64, -(2**63) - 1, -(2**200)])
def test_an_integer_of_any_size_arrives(number):
    assert round_trip([number, BigInt(number)]) == [number, number]


def test_a_run_of_floats_keeps_whole_numbers_apart():
    floats = np.float64([1, 0.5, -0.0, 0, 2**53, 2.0**54, -3, np.inf, np.nan])
    expected = [1, 0.5, -0.0, 0, 2**53, 2.0**54, -3, np.inf, np.nan]
    assert repr(value().decode(packed((4, b"\x18" + floats.tobytes())), 8)) == repr([expected])


def test_a_msgpack_without_its_c_extension_is_named():
    command, env = [sys.executable, "-c", "import rdma_rpc"], os.environ | {"MSGPACK_PUREPYTHON": "1"}
    assert b"needs msgpack's C extension" in subprocess.run(command, env=env, capture_output=True).stderr


def test_faulty_text_reads_as_replacement_characters():
    assert value().decode(b"\xa3a\xffb", 8) == "a\ufffdb"
    assert value().decode(b"\x92\xa1\xff\xa4\xed\xa0\x80a", 8) == ["\ufffd", "\ud800a"]


def test_the_sender_s_value_is_left_unchanged():
    before = repr(RICH)
    assert repr(round_trip(RICH)) == before == repr(RICH)


def test_a_conversion_may_itself_send_a_value():
    class Chatty(dict):
        def items(self):
            return [("inner", round_trip([np.uint8([1])])[0].tolist())]

    assert round_trip(["before", Chatty(), "after"]) == ["before", {"inner": [1]}, "after"]


@pytest.mark.parametrize(
    ("sent", "words"),
    [
        ({"a": [0, print]}, "value['a'][1]: it is of the type builtin_function_or_method"),
        ((datetime(2020, 1, 1),), "value[0]: it is a datetime without a time zone"),
        (np.zeros(1, complex), "no tensor of complex128"),
        (np.array(["a"], object), "no tensor of object"),
        (np.ma.array([1], mask=[True]), "mask would be lost"),
        (np.ma.array([[1]], mask=[[True]]), "mask would be lost"),
        (np.broadcast_to(1.0, (2**20, 2**20)), "more than any message can"),
        (np.timedelta64(1, "s"), "timedelta64"),
        (memoryview(b"abcd")[::2], "Send bytes(view)"),
    ],
)
def test_what_cannot_travel_is_refused_with_its_path(sent, words):
    assert words in refusal_of(value().encode, sent, 128)


def test_nesting_is_bounded_on_both_ends():
    cycle = []
    cycle += cycle, cycle
    for max_depth in 1, 3, 256:
        assert round_trip([b"", nested(max_depth - 1)], max_depth)[1] == nested(max_depth - 1)
        for too_deep in cycle, nested(max_depth + 1):
            refusal = refusal_of(value().encode, too_deep, max_depth)
            assert refusal.startswith("RESOURCE_EXHAUSTED: It: value[0]")
    for message in b"\x91" * 4 + b"\0", b"\x91" * 3 + b"\x80", b"\x91" * 5000 + b"\0":
        assert "nested more than 3 deep" in refusal_of(value().decode, message, 3)
    assert round_trip(nested(3), 3) == nested(3)
    # A long message is checked in another way.
    assert "nested more than 3 deep" in refusal_of(value().decode, packed(bytes(10_000), nested(3)), 3)
    assert round_trip([bytes(10_000), nested(2)], 3)[1] == nested(2)


SET = (0, b"\3")


@pytest.mark.parametrize(
    ("message", "words"),
    [
        (b"\x01\x02", "malformed"),
        (b"\x01" * 200, "bytes follow"),
        (b"\xc1", "malformed"),
        (packed((99, b"")), "extension of type 99"),
        (packed((23, b"abc")), "malformed"),
        (packed(1, SET), "not the first member"),
        (packed((0, b"\2"), "odd"), "malformed"),
        (packed((6, b"\x10\0\0\0\0")), "one that its message lacks"),
        (packed(0, (0, b"\1")), "value[1]: it is a Date that is invalid"),
        (msgpack.packb(msgpack.Timestamp(2**40)), "Date that is invalid"),
        (packed(SET, 1, True), "equal in Python"),
        (b"\x82\x01\x00\xc3\x00", "equal in Python"),
        (packed(SET, []), "cannot hash"),
        (packed(SET, *((1, (n * (2**61 - 1)).to_bytes(10, "big")) for n in range(300))), "same hash"),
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


def test_the_members_of_a_run_count_as_values():
    assert refusal_of(value().decode, packed((4, b"\x10" + bytes(2**24))), 128).startswith("RESOURCE_EXHAUSTED")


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
