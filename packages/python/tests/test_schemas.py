import enum
import random
from datetime import UTC, datetime

import numpy as np
import pytest
from conftest import fails
from test_values import refusal_of

from rdma_rpc import dict_of, list_of, one_of, optional, struct, value
from rdma_rpc.encoding.faults import PayloadError
from rdma_rpc.encoding.schemas import Adapted, Schema

POINT = struct({"id": "u16", "key": "string", "at": "f32[]"})
NESTED = list_of(struct({"at": "date", "by": dict_of(optional("string")), "as": one_of({"a": value(), "b": "i16[]"})}))
ROW = {"at": datetime(2020, 1, 1, tzinfo=UTC), "by": {"é": "山", "": None}, "as": {"case": "b", "value": np.int16([1])}}
SAMPLES = [(POINT, {"id": 7, "key": "abc", "at": np.float32([1])}), (NESTED, [ROW, ROW])]


@pytest.mark.parametrize("sent", [[{"owner": "a"}], (), "owner", {"owner"}, np.zeros(1), object(), None])
def test_a_struct_of_optional_fields_refuses_what_is_no_record(sent):
    schema = struct({"filter": struct({"owner": optional("string")})})
    assert "value['filter']: it must be a dict" in refusal_of(schema.encode, {"filter": sent}, 8)


def test_a_fault_deep_in_a_record_has_its_path():
    assert "value[1]['by']['k']: it must be a str" in refusal_of(NESTED.encode, [ROW, ROW | {"by": {"k": 1}}], 8)
    assert "value[0]['as']['value']: it is missing" in refusal_of(NESTED.encode, [ROW | {"as": {"case": "a"}}], 8)


@pytest.mark.parametrize(
    ("wrap", "hold"),
    [(list_of, lambda it: [it]), (optional, lambda it: it), (lambda it: struct({"a": it}), lambda it: {"a": it})],
)
def test_a_schema_may_nest_as_deep_as_the_protocol_allows(wrap, hold):
    schema, sent = "u8", 7
    for _ in range(32):
        schema, sent = wrap(schema), hold(sent)
    assert schema.decode(schema.encode(sent, 8), 8) == sent


def test_a_list_of_numbers_takes_any_sequence():
    schema = list_of("i16")
    for sent in [1, -2], (1, np.int8(-2)), np.int64([1, -2]):
        assert repr(schema.decode(schema.encode(sent, 8), 8)) == "[1, -2]"


@pytest.mark.parametrize(
    ("kind", "sent", "words"),
    [
        ("u8", 256, "does not fit u8"),
        ("u8", 1.5, "does not fit u8"),
        ("f32", 1e39, "does not fit f32"),
        ("f64", "1", "must be a number"),
        ("i32", True, "must be of the type i32"),
        ("bool", 1, "must be of the type bool"),
        ("string", "\ud800", "lone surrogate"),
        ("f32[]", np.zeros(1), "Convert it with astype()"),
        ("f32[]", np.zeros((1, 1), "f4"), "2 dimensions"),
        (one_of("a"), "b", "must be one of a"),
        ("span", np.zeros(1, "u1"), "move()"),
    ],
)
def test_a_field_that_does_not_fit_is_refused(kind, sent, words):
    assert words in refusal_of(struct({"x": kind}).encode, {"x": sent}, 8)
    assert words in refusal_of(list_of(kind).encode, [sent], 8)


def test_a_reader_adapts_what_is_compatible():
    theirs = list_of(struct({"n": "f64", "gone": optional("u8"), "e": one_of("a", "b")}))
    reader = Adapted(theirs, list_of(struct({"e": one_of("b"), "n": "i32", "new": optional("u8")})))
    assert reader.decode(theirs.encode([{"n": 2.0, "gone": 1, "e": "b"}], 8), 8) == [{"e": "b", "n": 2, "new": None}]
    assert "value[0]['n']: 0.5 does not fit" in refusal_of(reader.decode, theirs.encode([{"n": 0.5, "e": "b"}], 8), 8)
    assert "'a' is unknown" in refusal_of(reader.decode, theirs.encode([{"n": 1, "e": "a"}], 8), 8)
    for ours in {"n": "u64", "e": one_of("a")}, {"n": "f64"}, {"n": optional("f64"), "e": one_of("a")}:
        assert "Only an optional field" in refusal_of(Adapted, theirs, list_of(struct(ours)))


def test_a_number_may_change_only_to_one_that_holds_all_of_its_values():
    ranges = {f"u{bits}": (0, 2**bits - 1) for bits in (8, 16, 32, 64)}
    ranges |= {f"i{bits}": (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) for bits in (8, 16, 32, 64)}
    ranges |= {"f32": (-(2**24), 2**24), "f64": (-(2**53), 2**53)}

    def holds(wide, narrow):
        is_within = ranges[wide][0] <= ranges[narrow][0] and ranges[narrow][1] <= ranges[wide][1]
        return is_within and (wide[0] == "f" or narrow[0] != "f")

    for theirs in ranges:
        for ours in ranges:
            if holds(theirs, ours) or holds(ours, theirs):
                assert Adapted(list_of(theirs), list_of(ours)).decode(list_of(theirs).encode([7], 8), 8) == [7]
            else:
                assert "to a wider one" in refusal_of(Adapted, list_of(theirs), list_of(ours))


def test_an_invalid_date_in_a_field_that_we_lack_does_no_harm():
    message = struct({"at": optional(list_of("f64"))}).encode({"at": [np.nan]}, 8)
    assert Adapted(struct({"at": optional(list_of("date"))}), struct({})).decode(message, 8) == {}


@pytest.mark.parametrize("kind", ["value", "f128[]", "region"])
def test_an_embedded_value_in_a_field_that_we_lack_is_not_read(kind):
    theirs = Schema(["struct", 2, "new", "optional", "list", kind, "id", "u8"])
    unknown_extension = bytes([0xD4, 99, 0])
    message = bytes([1, 1, len(unknown_extension), 0, 0, 0]) + unknown_extension + bytes([7])
    assert Adapted(theirs, struct({"id": "u8"})).decode(message, 8) == {"id": 7}


def test_adjacent_numbers_keep_their_names_which_may_be_any_str():
    names = list(enum.StrEnum("Name", "a b c d e f"))
    theirs = struct(dict(zip(names, ["u8", "f64", "bool", "i16", "string", "u8"], strict=True)))
    ours = struct(dict(zip(names, ["u8", "f64", "bool", "f32", "string", "u8"], strict=True)))
    message = theirs.encode(sent := dict(zip("abcdef", [1, 0.5, True, -2, "x", 3], strict=True)), 8)
    assert theirs.decode(message, 8) == sent == Adapted(theirs, ours).decode(message, 8)


@pytest.mark.parametrize(
    "tokens",
    [
        None,
        [],
        ["u8", "u8"],
        ["struct", 2**40],
        ["enum", 0],
        ["enum", 2, "a", "a"],
        ["list"] * 33 + ["u8"],
        ["x" * 256],
        ["tensor", "text", -1],
        ["tensor", "any", 1, -2],
    ],
)
def test_a_malformed_description_is_refused(tokens):
    assert "description" in refusal_of(Schema, tokens)


def test_a_peer_s_type_cannot_multiply_a_message():
    message = b"\xff" + (100_000).to_bytes(4, "little") + bytes(100_000)
    assert "too many" in refusal_of(Schema(["list", *["struct", 1, "a"] * 30, "u8"]).decode, message, 8)


@pytest.mark.parametrize(("schema", "sample"), SAMPLES)
def test_damaged_messages_give_a_value_or_a_payload_error(schema, sample):
    whole, chance, refused = schema.encode(sample, 8), random.Random(1), 0
    assert repr(schema.decode(whole, 8)) == repr(sample)
    for _ in range(3000):
        message = bytearray(whole[: chance.choice([len(whole), chance.randint(1, len(whole))])])
        message[chance.randrange(len(message))] = chance.choice([chance.randrange(8), 255, chance.randrange(256)])
        try:
            schema.decode(bytes(message), 8)
        except PayloadError:
            refused += 1
    assert 0 < refused < 3000


def test_an_unknown_type_is_named():
    with fails("INVALID_ARGUMENT", "'float32' is no type"):
        struct({"x": "float32"})
