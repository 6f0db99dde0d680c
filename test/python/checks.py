"""What a Python client expects of the Node.js server. python-client.test.js runs each by its name."""

import asyncio
import os
import signal
import ssl
from contextlib import aclosing, contextmanager, suppress
from datetime import UTC, datetime
from types import SimpleNamespace
from uuid import uuid4

import numpy as np
from ownership import exchange  # noqa: F401

from rdma_rpc import BigInt, Keepalive, Limits, Pool, RpcError, connect, move, optional, struct

WINDOW = 256 * 1024
FOREVER_MS = 3_600_000


async def run(name, address, **arguments):
    if name in WITHOUT_CONNECTION:
        return await globals()[name](address, **arguments)
    async with await connect(address) as connection:
        return await globals()[name](connection, **arguments)


@contextmanager
def fails(code, words=""):
    caught = SimpleNamespace()
    try:
        yield caught
    except RpcError as error:
        assert (error.code, words in error.message) == (code, True), error
        caught.error = error
    else:
        raise AssertionError(f"It succeeded, but was expected to fail with {code}.")


async def until(connection, tag, key, least=1):
    for _ in range(6000):
        record = await connection.call("subject/record", tag)
        if (len(record[key]) if key == "notes" else record[key]) >= least:
            return record
        await asyncio.sleep(0.01)
    raise AssertionError(f"{key} stayed below {least}: {record}")


async def values(connection):
    moment = datetime(2024, 2, 29, 12, 0, 0, 5000, UTC)
    plain = {"n": [0, -(2**31), 2**32, 2**53, 2**64, -0.5], "s": ["é", "\ufeffa", "\ud800"], "at": moment, "x": None}
    plain |= {"map": {1: "a"}, "set": {"b"}, "odd": {"__proto__": True}}
    assert repr(await connection.call("subject/echo", plain)) == repr(plain)
    members = [2**53, 2**53 + 1, BigInt(1), np.int64(1), np.float32(1), b"a", moment, None, (1,), np.ones(1, "i8")]
    names = ["Number", "BigInt", "BigInt", "Number", "Number", "Buffer", "Date", "null", "Array", "BigInt64Array"]
    assert await connection.call("subject/types", members) == names
    assert await connection.call("subject/reverse", b"abc") == b"cba"


async def arrays(connection, size):
    base = np.arange(size, dtype=np.float32)
    sent = [base, base[::-3], base[:5].astype(">f8"), base[:0], base[:3].astype(np.int16)]
    sent += [np.stack([base, -base]).T, base[:3].astype(np.float16), base[:3] > 0, base[1, ...]]
    for ours, echoed in zip(sent, await connection.call("subject/echo", sent), strict=True):
        assert echoed.dtype == ours.dtype.newbyteorder("=") and echoed.flags.writeable
        assert np.array_equal(echoed, ours)
    with fails("INVALID_ARGUMENT", "value['image']: no tensor of complex128"):
        await connection.call("subject/echo", {"image": np.ones((2, 2), complex)})


async def structs(connection):
    point = {"id": 7, "key": "é", "big": 2**64 - 1, "raw": b"ab", "at": np.float32([1])}
    assert repr(await connection.call("subject/point", point)) == repr(point)
    order = {
        "placedAt": datetime(2024, 1, 1, tzinfo=UTC),
        "state": "paid",
        "customer": {"name": "Zoë 山", "email": None},
        "lines": [{"sku": sku, "price": 0.5} for sku in range(300)],
        "notes": {"a": "é"},
        "payment": {"case": "cash", "value": {}},
        "pixels": np.uint8([1]),
        "weights": np.int16([-1]),
        "extra": {1},
    }
    assert repr(await connection.call("subject/orders", [order])) == repr([order])
    with fails("INVALID_ARGUMENT", "value[0]['lines'][0]['price']: it is missing"):
        await connection.call("subject/orders", [order | {"lines": [{"sku": 1}]}])


async def differing_schemas(connection):
    counter = struct({"note": optional("string"), "count": "u8"})
    connection.declare("subject/count", input=counter, output=counter, errors={"full": counter})
    assert await connection.call("subject/count", {"count": 1, "note": "a"}) == {"note": None, "count": 2}
    with fails("FAILED_PRECONDITION") as full:
        await connection.call("subject/count", {"count": 255})
    assert full.error.data == {"note": None, "count": 255}


async def is_whole_again(pool):
    async with asyncio.timeout(60):
        while pool.free_bytes < pool.size:
            await asyncio.sleep(0.005)


async def blocks(connection, size):
    pool = Pool(4 * size)
    block = pool.empty(size, np.uint8)
    block[:] = np.arange(size) % 251
    place = block.ctypes.data
    for _ in range(3):
        block = await connection.call("subject/bounce", {"block": move(block)})
    assert block[0] == 3 and np.array_equal(block[1:], np.arange(1, size) % 251)
    assert (block.ctypes.data == place) == (connection.transport == "shm")
    del block
    assert [it[-1] async for it in connection.stream("subject/blocks", {"count": 3, "size": size})] == [0, 1, 2]
    await is_whole_again(pool)


async def refused_block(connection):
    pool = Pool(64)
    with fails("FAILED_PRECONDITION", "pool"):
        await connection.call("subject/keep", move(pool.empty(1, np.uint8)))
    await is_whole_again(pool)


async def block_outlives_connection(address):
    """Only over shm is a moved block still the giver's memory."""
    pool = Pool(64)
    async with await connect(address) as connection:
        await connection.call("subject/keep", move(pool.empty(1, np.uint8)))
    async with await connect(address) as connection:
        assert (pool.free_bytes == 0) == (connection.transport == "shm")
        await connection.call("subject/keep", None)
    await is_whole_again(pool)


async def errors(connection):
    with fails("NOT_FOUND", "On purpose."):
        await connection.call("subject/fail", "NOT_FOUND")
    with fails("FAILED_PRECONDITION") as overdrawn:
        await connection.call("subject/fail", "overdrawn")
    with fails("DATA_LOSS") as corrupt:
        await connection.call("subject/fail", "corrupt")
    assert (overdrawn.error.reason, overdrawn.error.data) == ("overdrawn", {"balance": 3})
    assert (corrupt.error.reason, corrupt.error.data) == ("corrupt", b"\1\2")
    with fails("UNIMPLEMENTED", "subject/missing"):
        await connection.call("subject/missing")
    with fails("FAILED_PRECONDITION", "server-stream"):
        await connection.call("subject/produce")


async def context(address):
    metadata, replies = {"trace": "abc", "key": b"\0\1"}, []
    async with await connect(address, credentials=lambda: asyncio.sleep(0, {"token": "t"})) as connection:
        seen = await connection.call("subject/context", metadata=metadata, timeout=600, on_metadata=replies.append)
    assert (seen, replies) == ({"hasDeadline": True, "auth": "t"}, [metadata])
    with fails("PERMISSION_DENIED", "Not you."):
        await connect(address, credentials={"token": "banned"})


async def cancellation(connection):
    tag = str(uuid4())
    sleeping = asyncio.create_task(connection.call("subject/sleep", {"tag": tag, "ms": FOREVER_MS}))
    await until(connection, tag, "sleeping")
    sleeping.cancel()
    await until(connection, tag, "cancelled")
    with fails("DEADLINE_EXCEEDED"):
        await connection.call("subject/sleep", {"tag": tag, "ms": FOREVER_MS}, timeout=0.05)


async def streams(connection):
    async def numbers():
        for number in range(3):
            yield number

    assert await connection.call("subject/sum", [1, 2, 3]) == 6
    assert [item async for item in connection.stream("subject/double", numbers())] == [0, 2, 4]
    items = []
    with fails("ABORTED"):
        async for item in connection.stream("subject/produce", {"tag": "", "count": 2, "size": 1, "fails": True}):
            items.append(item)
    assert items == [b"\0", b"\1"]
    with fails("CANCELLED", "ZeroDivisionError"):
        await connection.call("subject/sum", (1 / number for number in (1, 0)))
    tag = str(uuid4())
    for note in range(20):
        await connection.send("subject/note", {"tag": tag, "note": note})
    assert (await until(connection, tag, "notes", 20))["notes"] == list(range(20))


async def stalled_reader(address):
    tag = str(uuid4())
    async with await connect(address, limits=Limits(stream_window_bytes=4096)) as connection:
        async with aclosing(connection.stream("subject/produce", {"tag": tag, "count": 10**9, "size": 992})) as items:
            await anext(items)
            await until(connection, tag, "produced", 4)
            assert (await connection.call("subject/record", tag))["produced"] <= 5
            assert [(await anext(items))[0] for _ in range(20)] == list(range(1, 21))
        await until(connection, tag, "cancelled")


async def stalled_handler(connection):
    pulled, is_full, is_closed = [], asyncio.Event(), asyncio.Event()

    def source():
        try:
            while True:
                pulled.append(None)
                if len(pulled) == 4:
                    is_full.set()
                yield bytes(WINDOW // 4)
        finally:
            is_closed.set()

    stalling = asyncio.create_task(connection.call("subject/stall", source()))
    await is_full.wait()
    assert [await connection.call("subject/echo", 1), len(pulled)] == [1, 4]
    stalling.cancel()
    await is_closed.wait()


async def killed_server(connection, pid):
    tag = str(uuid4())
    sleeping = asyncio.create_task(connection.call("subject/sleep", {"tag": tag, "ms": FOREVER_MS}))
    await until(connection, tag, "sleeping")
    os.kill(pid, signal.SIGKILL)
    with fails("UNAVAILABLE", "lost its connection"):
        await sleeping
    with fails("UNAVAILABLE", "There is no connection"):
        await connection.call("subject/echo", 1)


async def forked_child(connection):
    """The child writes to an array, uses and closes the connection, and destroys the link."""
    array = Pool(64).empty(1, np.uint8)
    array[0] = 1
    link = connection._catalogue.session.link
    verdict, report = os.pipe()
    if os.fork() == 0:
        try:
            array[0] += 1
            with fails("FAILED_PRECONDITION", "forked"):
                asyncio.run(connection.call("subject/echo", 1))
            asyncio.run(connection.close())
            with suppress(OSError):
                link.close(lingers=False)
            os.write(report, array.tobytes())
        finally:
            os._exit(0)
    os.close(report)
    with open(verdict, "rb") as written:
        assert (written.read(), array[0]) == (b"\2", 1)
    assert await connection.call("subject/echo", 7, timeout=60) == 7


async def sleep(connection, tag, ms):
    return await connection.call("subject/sleep", {"tag": tag, "ms": ms})


async def outlives_restart(connection, tag):
    """The server closes under the first call, and its successor takes the second."""
    first = await sleep(connection, tag, 300)
    return [first, await connection.call("subject/echo", "again", wait_for_ready=True, timeout=600)]


async def through_middleware(address):
    seen = []

    async def tag(call, next):
        call.metadata["tenant"] = "acme"
        try:
            await next()
        except RpcError as error:
            seen.append([call.method, error.code])
            raise
        seen.append([call.method, call.reply_metadata])

    async with await connect(address, use=[tag]) as connection:
        await connection.call("subject/context")
        with fails("NOT_FOUND"):
            await connection.call("subject/fail", "NOT_FOUND")
        assert [item async for item in connection.stream("subject/double", [1, 2])] == [2, 4]
        stats = connection.stats()
    return {"seen": seen, "counts": [stats.connections, stats.calls, stats.failed_calls]}


async def outcome(address, cafile=None, keepalive=None):
    """Of one call: the transport, or else the error's code and message."""
    options = {
        "tls": cafile and ssl.create_default_context(cafile=cafile),
        "keepalive": keepalive and Keepalive(**keepalive),
    }
    try:
        async with await connect(address, reconnect=False, **options) as connection:
            connection.declare("subject/echo")
            await connection.call("subject/echo", 1)
            return connection.transport
    except RpcError as error:
        return str(error)


WITHOUT_CONNECTION = ("block_outlives_connection", "context", "stalled_reader", "through_middleware", "outcome")
