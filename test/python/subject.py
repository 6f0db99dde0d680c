"""Python's server of contract.fixture.js. A payload that is not declared is the caller's."""

import asyncio
import ctypes
import math
import time
import traceback
from collections import defaultdict
from unittest import mock

import checks
import numpy as np
from operated import add_operated
from ownership import add_ownership
from puppet import Puppet

from rdma_rpc import Pool, RpcError, Server, _native, bytes_, move, optional, struct

COUNTER = struct({"note": optional("string"), "count": "u8"})


def authenticate(credentials, peer):
    if credentials.get("token") == "banned":
        raise RpcError("PERMISSION_DENIED", "Not you.")
    return credentials.get("token", True)


def create_server(table_bytes=None, **options):
    table = table_bytes and Pool(table_bytes).empty(table_bytes, np.uint8)
    server = Server(authenticate=authenticate, expose=table_bytes and {"table": (table, "rw")}, **options)
    add_table(server, table)
    add_subject(server)
    add_blocks(server)
    add_control(server)
    add_operated(server)
    add_ownership(server)
    server.method("puppet/run")(Puppet().run)
    return server


def add_subject(server):
    records = defaultdict(lambda: {"notes": [], "produced": 0, "sleeping": 0, "cancelled": 0})

    @server.method("subject/count", input=COUNTER, output=COUNTER, errors={"full": COUNTER})
    async def count(counter, call):
        if counter == {"note": None, "count": 255}:
            raise call.error("full", counter)
        return {"count": counter["count"] + 1, "note": "python"}

    @server.method("subject/echo")
    @server.method("subject/point")
    @server.method("subject/orders")
    async def echo(request, call):
        return request

    @server.method("subject/reverse")
    async def reverse(request, call):
        return request[::-1]

    @server.method("subject/types")
    async def types(members, call):
        return [str(it.dtype) if isinstance(it, np.ndarray) else type(it).__name__ for it in members]

    @server.method("subject/context")
    async def context(_, call):
        call.reply_metadata.update(call.metadata)
        return {"hasDeadline": call.remaining != math.inf, "auth": call.peer.auth}

    @server.method("subject/fail", errors={"corrupt": bytes_()})
    async def fail(how, call):
        if how == "overdrawn":
            raise call.error("overdrawn", {"balance": 3})
        if how == "corrupt":
            raise call.error("corrupt", b"\1\2", "DATA_LOSS")
        raise ValueError("secret") if how == "secret" else RpcError(how, "On purpose.")

    @server.method("subject/sleep")
    async def sleep(request, call):
        record = records[request["tag"]]
        record["sleeping"] += 1
        try:
            return await asyncio.sleep(request["ms"] / 1000, "slept")
        finally:
            record["cancelled"] += call.cancelled

    @server.method("subject/produce")
    async def produce(request, call):
        record = records[request["tag"]]
        try:
            for index in range(request["count"]):
                record["produced"] += 1
                yield bytes([index % 256]) * request["size"]
        finally:
            record["cancelled"] += call.cancelled
        if request.get("fails"):
            raise RpcError("ABORTED", "On purpose.")

    @server.method("subject/sum")
    async def add_up(numbers, call):
        return sum([number async for number in numbers])

    @server.method("subject/double")
    async def double(numbers, call):
        async for number in numbers:
            yield 2 * number

    @server.method("subject/stall")
    async def stall(_, call):
        await asyncio.Future()

    @server.method("subject/note")
    async def note(request, call):
        records[request["tag"]]["notes"].append(request["note"])

    @server.method("subject/record")
    async def record(tag, call):
        return records[tag]


def add_blocks(server):
    pool, kept = Pool(2**23), []

    @server.method("subject/bounce")
    def bounce(request, call):
        request["block"][0] += 1
        return move(request["block"])

    @server.method("subject/blocks")
    async def blocks(request, call):
        for index in range(request["count"]):
            block = pool.empty(request["size"], np.uint8)
            block[:] = index
            yield move(block)

    @server.method("subject/keep")
    async def keep(block, call):
        kept.clear() if block is None else kept.append(block[:1])

    @server.method("control/memory")
    async def memory(_, call):
        return {"usedBytes": pool.size - pool.free_bytes, "kept": [view[0] for view in kept]}


def add_table(server, table):
    pool, grants = Pool(2**21), []

    @server.method("control/holdGil")
    def hold_gil(mark, call):
        table[:] = mark
        ctypes.PyDLL(None).sleep(3600)

    @server.method("control/lend")
    async def lend(size, call):
        grants.append(await call.peer.grant(await pool.alloc(size), "rw"))
        return grants[-1]

    @server.method("control/revoke")
    async def revoke(_, call):
        await grants.pop().revoke()
        return pool.size - pool.free_bytes

    @server.method("control/countRegistrations")
    async def count_registrations(region, call):
        """Of reads and writes all over one pool."""
        local = pool.empty((4, pool.size // 4), np.uint8)
        with mock.patch.object(_native, "register", wraps=_native.register) as register:
            for row in local:
                await call.peer.read(region, row[: len(region)])
                await call.peer.write(region, row[-len(region) :])
        return register.call_count


def add_control(server):
    closing = []

    @server.method("control/check")
    async def check(request, call):
        try:
            return await checks.run(**request)
        except Exception:
            raise RpcError("ABORTED", traceback.format_exc()) from None

    @server.method("control/block")
    def block(ms, call):
        time.sleep(ms / 1000)
        return "blocked"

    @server.method("control/squares")
    def squares(numbers, call):
        for number in numbers:
            yield number * number

    @server.method("control/unsendable")
    async def unsendable(_, call):
        return {"images": [np.zeros((2, 3), complex)]}

    @server.method("control/close")
    async def close(grace, call):
        closing.append(asyncio.create_task(server.close(grace)))
