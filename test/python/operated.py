"""Python's half of operated.test.js."""

import os
import time
from dataclasses import asdict

from rdma_rpc import RpcError, batched


async def require_tenant(call, next):
    if "tenant" not in call.metadata:
        raise RpcError("PERMISSION_DENIED", "Name a tenant.")
    await next()
    call.reply_metadata["servedFor"] = call.metadata["tenant"]


def add_operated(server):
    server.method("operated/pid")(lambda *_: os.getpid())
    server.method("operated/setServing")(lambda request, call: server.set_serving(**request))
    server.method("operated/stats")(lambda *_: asdict(server.stats()))
    server.method("operated/work")(lambda ms, call: time.sleep(ms / 1000))

    @server.method("operated/batch")
    @batched(max_size=4, max_wait=3600)
    def batch(numbers, calls):
        return [[it, len(numbers)] if it > 0 else RpcError("OUT_OF_RANGE", "It is negative.") for it in numbers]
