"""Python's half of ownership.fixture.js. Every sender has one array, which it fills anew for each message."""

import asyncio
import threading

import numpy as np

from rdma_rpc import RpcError, bytes_, struct, tensor, value

FILLS = [1, 2, 3]


def fill_of(array):
    if isinstance(array, bytes):
        array = np.frombuffer(bytearray(array), np.uint8)
    owner = array
    while isinstance(getattr(owner, "base", None), np.ndarray):
        owner = owner.base
    if not array.flags.writeable or memoryview(owner if owner.base is None else owner.base).nbytes != array.nbytes:
        return "shares its buffer"
    return int(array.flat[0]) if (array == array.flat[0]).all() else "mixed"


def pair_of(array):
    return {"first": array, "text": "secret", "second": array}


def fill_of_pair(pair):
    first = fill_of(pair["first"])
    return first if first == fill_of(pair["second"]) else "differ"


def add_ownership(server):
    # The event loop has an array, and so has each thread.
    local, notes = threading.local(), []

    def refill(size, fill):
        if len(getattr(local, "scratch", ())) != size:
            local.scratch = np.empty(size, np.uint8)
        local.scratch[:] = fill
        return pair_of(local.scratch)

    server.method("ownership/take")(lambda pair, call: fill_of_pair(pair))
    server.method("ownership/takeBytes")(lambda raw, call: fill_of(raw))
    server.method("ownership/upload")(lambda pairs, call: [fill_of_pair(pair) for pair in pairs])
    server.method("ownership/make")(lambda request, call: refill(**request))

    @server.method("ownership/takeFields")
    async def take_fields(fields, call):
        return fill_of_pair({"first": fields["raw"], "second": fields["image"]})

    @server.method("ownership/note")
    async def note(pair, call):
        notes.append(fill_of_pair(pair))

    @server.method("ownership/notes")
    async def take_notes(_, call):
        return [notes.pop(0) for _ in FILLS] if len(notes) == len(FILLS) else None

    @server.method("ownership/fail")
    def fail(request, call):
        raise call.error("refused", refill(**request))

    @server.method("ownership/produce")
    async def produce(size, call):
        for fill in FILLS:
            yield refill(size, fill)


async def exchange(connection, size):
    """`take` and `note` are left undeclared, so their first calls have to ask the server for their payloads."""
    connection.declare("ownership/takeBytes", input=bytes_(), output=value())
    connection.declare("ownership/takeFields", input=struct({"raw": "bytes", "image": tensor()}), output=value())
    scratch = np.empty(size, np.uint8)

    def refill(fill):
        scratch[:] = fill
        return scratch

    def each(name, input_of, send=connection.call):
        return asyncio.gather(*[send(f"ownership/{name}", input_of(fill)) for fill in FILLS], return_exceptions=True)

    await each("note", lambda fill: pair_of(refill(fill)), connection.send)
    notes, tries = None, 0
    while notes is None and (tries := tries + 1) < 10_000:
        notes = await connection.call("ownership/notes")
    failures = await each("fail", lambda fill: {"size": size, "fill": fill})
    assert all(isinstance(failure, RpcError) for failure in failures), failures
    return {
        "note": notes,
        "take": await each("take", lambda fill: pair_of(refill(fill))),
        "takeBytes": await each("takeBytes", refill),
        "takeFields": await each("takeFields", lambda fill: {"raw": refill(fill), "image": scratch.reshape(1, size)}),
        "upload": await connection.call("ownership/upload", (pair_of(refill(fill)) for fill in FILLS)),
        "make": [fill_of_pair(pair) for pair in await each("make", lambda fill: {"size": size, "fill": fill})],
        "fail": [fill_of_pair(failure.data) for failure in failures],
        "produce": [fill_of_pair(pair) async for pair in connection.stream("ownership/produce", size)],
    }
