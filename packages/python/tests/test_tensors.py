import gc
import sys
import weakref

import msgpack
import numpy as np
import pytest
from conftest import fails
from test_values import packed, refusal_of, round_trip

from rdma_rpc import Pool, Server, Tensor, move, struct, tensor, value
from rdma_rpc.encoding.binary import attach
from rdma_rpc.encoding.schemas import Adapted

TYPES = ["bool", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8"]
CUBE = np.arange(24).reshape(2, 3, 4)
LAYOUTS = {
    "dense": lambda it: it,
    "transposed": lambda it: it.T,
    "strided": lambda it: it[::-1, 1:, ::2],
    "broadcast": lambda it: np.broadcast_to(it[0, 0], (3, 4)),
    "rank 0": lambda it: it[1, 1, 1, ...],
    "empty": lambda it: it[:, :0],
}


class Foreign:
    """A tensor of a library that has nothing but DLPack, in the form before version 1."""

    def __init__(self, array, device=1):
        self.array, self.device = array, device

    def __dlpack__(self):
        return self.array.__dlpack__()

    def __dlpack_device__(self):
        return self.device, 0


def assert_same(received, sent):
    assert (received.dtype, received.shape) == (sent.dtype.newbyteorder("="), sent.shape)
    assert np.array_equal(received, sent)
    assert received.flags.writeable and received.flags.aligned and received.flags.c_contiguous


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_array_of_any_type_and_layout_arrives_with_its_shape(layout):
    for dtype in *TYPES, ">f4", ">i2":
        sent = LAYOUTS[layout](CUBE.astype(dtype))
        assert_same(round_trip({"t": sent})["t"], sent)
        assert_same(tensor().decode(tensor().encode(sent, 8), 8), sent)


@pytest.mark.parametrize("layout", [name for name in LAYOUTS if name != "broadcast"])
def test_a_dlpack_tensor_arrives_with_its_shape(layout):
    for dtype in TYPES[1:]:
        sent = LAYOUTS[layout](CUBE.astype(dtype))
        assert_same(round_trip(Foreign(sent)), sent)


def test_a_large_array_is_captured_as_an_attachment_that_arrives_as_its_own():
    for sent in np.arange(2**13), np.arange(2**13).reshape(2, -1).T:
        # The surrogate makes the writer start again, and the set the reader.
        message = value().encode([sent, "\ud800", {1}], 8)
        expected = sent.copy()
        sent.fill(0)
        arrived = [np.frombuffer(data, "u1").copy() for data in message.attachments]
        assert len(arrived) == 1 and len(message) < 100
        assert_same(value().decode(attach(message, arrived, [], 0), 8)[0], expected)
    twice = packed(*[(6, b"\x10\0\0\0\0")] * 2)
    assert "twice" in refusal_of(value().decode, attach(twice, arrived, [], 0), 8)


def test_a_dlpack_tensor_is_released_once_sent():
    array = np.ones(4)
    alive = weakref.ref(array)
    round_trip(Foreign(array))
    del array
    gc.collect()
    assert alive() is None


def test_one_dimension_is_a_typed_array_unless_it_is_marked_as_a_tensor():
    floats = np.ones(2, "f4")
    sent = [floats, Tensor(floats), Foreign(floats), np.ones(2, bool)]
    assert [it.code for it in msgpack.unpackb(value().encode(sent, 8))] == [23, 7, 7, 7]


def test_a_tensor_on_a_gpu_is_refused_with_the_remedy():
    on_gpu = Foreign(np.ones(2), device=2)
    assert "value['t']: it is a tensor on a GPU" in refusal_of(value().encode, {"t": on_gpu}, 8)
    with fails("INVALID_ARGUMENT", "tensor.cpu()"):
        Tensor(on_gpu)


def test_a_wrong_type_or_shape_is_refused_at_both_ends():
    strict, lax = struct({"image": tensor("float32", [None, 3])}), struct({"image": tensor()})
    assert strict.decode(strict.encode({"image": np.ones((5, 3), "f4")}, 8), 8)["image"].shape == (5, 3)
    for sent, came in [(np.ones((1, 3)), "float64 with dims [1, 3]"), (np.ones(3, "f4"), "float32 with dims [3]")]:
        words = f"value['image']: it must be a tensor of float32 with dims [any, 3], but is a tensor of {came}."
        assert words in refusal_of(strict.encode, {"image": sent}, 8)
        assert words in refusal_of(Adapted(lax, strict).decode, lax.encode({"image": sent}, 8), 8)
    assert "must be a numpy array" in refusal_of(lax.encode, {"image": [1.0]}, 8)


@pytest.mark.parametrize(
    "options",
    [{"type": "f32"}, {"type": np.dtype("f4")}, {"dims": 3}, {"dims": [-1]}, {"dims": [1.0]}, {"dims": [1] * 65}],
)
def test_a_bad_declaration_is_refused(options):
    with fails("INVALID_ARGUMENT", "tensor"):
        tensor(**options)


def test_data_that_does_not_match_its_dims_is_refused():
    message = packed((7, bytes([10, 1, 2, 0, 0, 0, *bytes(4)])))
    assert "value[0]: 4 bytes are not the data of a tensor of float32" in refusal_of(value().decode, message, 8)


def test_any_byte_but_zero_is_true():
    (mask,) = value().decode(packed((7, bytes([0, 1, 2, 0, 0, 0, 255, 0]))), 8)
    assert mask.view("u1").tolist() == [1, 0]


def test_without_ml_dtypes_the_error_names_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "ml_dtypes", None)
    assert "the package ml_dtypes" in refusal_of(value().decode, packed((7, bytes([12, 0, 0, 0]))), 8)


async def test_a_moved_tensor_arrives_as_a_block_in_its_shape_and_can_move_on(dial):
    async def double(array, call):
        array *= 2
        return move(array)

    server = Server()
    server.method("tensors/field", input=tensor("int16", [2, 3, 4]), output=tensor())(double)
    server.method("tensors/value")(lambda array, call: Tensor(move(array)))
    connection = await dial(server)
    array = Pool(4096).empty(24, np.int16).reshape(2, 3, 4)
    array[:] = CUBE
    doubled = await connection.call("tensors/field", move(array))
    assert_same(await connection.call("tensors/value", Tensor(move(doubled))), 2 * CUBE.astype("i2"))
