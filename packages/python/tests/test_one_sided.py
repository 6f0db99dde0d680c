"""What is Python's own about one-sided memory. The conformance suite has the scenarios that both languages share."""

import asyncio
import gc

import numpy as np
import pytest
from conftest import fails, until

from rdma_rpc import Pool, RpcError, Server, connect, move, struct
from rdma_rpc.wire import frames

MIB = 2**20


def filled(pool, shape, value, dtype=np.uint8):
    array = pool.empty(shape, dtype)
    array[...] = value
    return array


async def test_pages_of_any_shape_and_type_move_as_their_bytes(dial):
    pool = Pool(MIB)
    pages = filled(pool, (4, 2, 8), np.arange(4).reshape(4, 1, 1), np.float16)
    connection = await dial(Server(expose={"kv": (pages, "rw")}))
    kv, into = connection.region("kv", "rw"), pool.empty((3, 2, 8), np.float16)
    await connection.read([kv[-32:], kv[np.int64(32) : 96]], into=into)
    await connection.write(kv[:32], into[0])
    assert (into[:, 0, 0].tolist(), pages[:, 1, 7].tolist()) == ([3, 1, 2], [3, 1, 2, 3])


async def test_an_array_whose_type_has_no_buffer_format_moves_too(dial):
    pool = Pool(MIB)
    moment = filled(pool, (), "2024-02-29", np.dtype("datetime64[D]"))
    connection = await dial(Server(expose={"moment": (moment, "r")}))
    await connection.read(connection.region("moment", "r"), into := pool.empty((), moment.dtype))
    assert into == moment


async def test_a_bad_slice_or_array_is_refused(dial):
    pool = Pool(MIB)
    table = filled(pool, 64, 1)
    connection = await dial(Server(expose={"table": (table, "rw")}))
    region, local = connection.region("table", "rw"), filled(pool, 128, 0)
    for part in slice(65), slice(9, 8), slice(-65, None):
        with fails("OUT_OF_RANGE", "64 bytes"):
            region[part]
    for part in 3, slice(0.5), slice(0, 8, 2):
        with fails("INVALID_ARGUMENT", "slice"):
            region[part]
    with fails("INVALID_ARGUMENT", "adjacent"):
        await connection.read(region, local[::2])
    local.flags.writeable = False
    with fails("INVALID_ARGUMENT", "read-only"):
        await connection.read(region, local[:64])
    with fails("INVALID_ARGUMENT", "read-only"):
        await connection.grant(local, "w")
    assert not local.any()


@pytest.mark.parametrize("expose", [[], {"a": None}, {1: (None, "r")}, {"a": (np.zeros(1), "r")}])
def test_a_bad_expose_is_refused_at_once(expose):
    with fails("INVALID_ARGUMENT", "expose"):
        Server(expose=expose)


@pytest.mark.parametrize(
    "rdma",
    [{"trafficClass": 1}, {"traffic_class": 256}, {"ack_timeout": 0}, {"source_address": "host"}, {"windows": 1}],
)
def test_a_bad_rdma_option_is_refused_at_once(rdma):
    with fails("INVALID_ARGUMENT", next(iter(rdma))):
        Server(rdma=rdma)


async def test_a_function_exposes_to_each_peer_what_its_credentials_allow(dial):
    pool = Pool(MIB)

    async def expose(peer):
        return {peer.auth: ({"a": filled(pool, 1, 7)}[peer.auth], "r")}

    server = Server(authenticate=lambda credentials, _: credentials["user"], expose=expose)
    connection = await dial(server, credentials={"user": "a"})
    await connection.read(connection.region("a", "r"), local := pool.empty(1, np.uint8))
    assert local[0] == 7
    with fails("INTERNAL", "`expose` failed"):
        await connect(connection.region("a").peer.address, credentials={"user": "b"})


async def test_a_handler_in_a_thread_fills_a_region_of_a_struct(dial):
    server, pool = Server(), Pool(MIB)

    @server.method("a/fill", input=struct({"into": "region", "value": "u8"}))
    def fill(request, call):
        asyncio.run(call.peer.write(request["into"], filled(pool, len(request["into"]), request["value"])))

    connection, target = await dial(server), filled(pool, 4, 0)
    async with await connection.grant(target, "w") as grant:
        await connection.call("a/fill", {"into": grant[1:3], "value": 9})
        with fails("FAILED_PRECONDITION", "Revoke the grant"):
            move(target)
    assert target.tolist() == [0, 9, 9, 0]
    with fails("INVALID_ARGUMENT", "Region"):
        await connection.call("a/fill", {"into": target, "value": 9})
    with fails("FAILED_PRECONDITION", "revoked"):
        await connection.call("a/fill", {"into": grant, "value": 9})
    move(target)


async def test_a_cancelled_read_stops_early_and_sends_no_late_byte_to_the_next_array(dial):
    size = 64 * MIB
    server, near = Server(expose={"ones": (filled(Pool(size), size, 1), "r")}), Pool(size)
    server.method("a/ping")(lambda _, call: None)
    connection, local = await dial(server), near.empty(size, np.uint8)
    reading = asyncio.create_task(connection.read(connection.region("ones", "r"), local))
    await asyncio.sleep(0)
    reading.cancel()
    await asyncio.wait([reading])
    assert reading.cancelled() and local[-1] == 0
    del reading, local
    following = await near.alloc(size, timeout=60)
    await connection.call("a/ping")
    assert not following.any()


async def test_a_read_that_loses_its_connection_frees_its_arrays_without_the_collector(dial):
    size = 32 * MIB
    near = Pool(size)
    connection = await dial(Server(expose={"ones": (filled(Pool(size), size, 1), "r")}))

    async def failed_read():
        try:
            await connection.read(connection.region("ones", "r"), list(near.empty((256, size // 256), np.uint8)))
        except RpcError as error:
            return error.code

    gc.disable()
    try:
        assert (await asyncio.gather(failed_read(), connection.close(0)))[0] == "UNAVAILABLE"
        await until(lambda: near.free_bytes == size)
    finally:
        gc.enable()


async def test_a_short_transfer_overtakes_a_long_one_and_a_graceful_close_waits_for_both(dial):
    size = 64 * MIB
    pool = Pool(2 * size)
    table, local = filled(pool, size, 1), pool.empty(size, np.uint8)
    connection = await dial(Server(expose={"ones": (table, "r")}))
    region = connection.region("ones", "r")
    long = asyncio.create_task(connection.read(region, local))
    await asyncio.sleep(0)
    await connection.read(region[:1], local[:1])
    assert not long.done()
    await connection.close(grace=60)
    await long
    assert local.all()


async def test_a_loop_of_small_reads_lets_a_revocation_in(dial):
    server, pool, grants = Server(), Pool(MIB), []

    @server.method("a/lend")
    async def lend(_, call):
        grants.append(await call.peer.grant(pool.empty(8, np.uint8), "r"))
        return grants[0]

    connection, local = await dial(server), pool.empty(8, np.uint8)
    region = await connection.call("a/lend")
    revoking = asyncio.create_task(grants[0].revoke())
    with fails("FAILED_PRECONDITION", "revoked"):
        for _ in range(1_000_000):
            await connection.read(region, local)
    await revoking


async def test_a_peer_that_ignores_a_revocation_loses_its_key_or_on_shm_keeps_the_memory(dial, address, caplog):
    server, pool, peers = Server(revoke_timeout=0.01), Pool(64), []
    server.method("a/hello")(lambda _, call: peers.append(call.peer))
    connection = await dial(server)
    await connection.call("a/hello")
    inbox = connection._catalogue.session.inbox
    on_frame = inbox.on_frame
    inbox.on_frame = lambda kind, *rest: kind == frames.REVOKE or on_frame(kind, *rest)
    revoking = asyncio.create_task((await peers[0].grant(pool.empty(64, np.uint8), "w")).revoke())
    await until(lambda: "revoke_timeout" in caplog.text)
    assert pool.free_bytes == (0 if address.startswith("shm") else 64)
    await connection.close(0)
    await revoking
    assert pool.free_bytes == 64
