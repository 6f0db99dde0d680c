import asyncio
import logging
import os
from contextlib import AsyncExitStack, contextmanager
from uuid import uuid4

import pytest

from rdma_rpc import RpcError, Server, connect

# Where there is a device, test/python/package.verbs.long.test.js names its address.
RDMA_ADDRESS = os.environ.get("RDMA_RPC_TEST_ADDRESS")
collect_ignore = [] if RDMA_ADDRESS else ["test_rdma.py"]


@pytest.fixture(params=["rdma"] if RDMA_ADDRESS else ["tcp", "shm"])
def address(request):
    return {"tcp": "tcp://127.0.0.1:0", "shm": f"shm://test-{uuid4()}", "rdma": RDMA_ADDRESS}[request.param]


@pytest.fixture
async def dial(address, caplog):
    """Starts a server and connects to it, until the end of the test."""
    async with AsyncExitStack() as stack:
        bound = {}

        async def dial(server, **options):
            if server not in bound:
                stack.push_async_callback(server.close, 0)
                bound[server] = await server.listen(address + str(len(bound)) * address.startswith("shm"))
            connection = await connect(bound[server], **options)
            stack.push_async_callback(connection.close, 0)
            return connection

        yield dial
    uncaught = [it for it in caplog.get_records("call") if it.name == "asyncio" and it.levelno >= logging.ERROR]
    assert uncaught == []


async def echo(request, call):
    return request


async def collect(items):
    return [item async for item in items]


def serving(**handlers):
    server = Server(**handlers.pop("options", {}))
    for name, handler in {"echo": echo, **handlers}.items():
        server.method(f"a/{name}")(handler)
    return server


@contextmanager
def fails(code, words=""):
    with pytest.raises(RpcError) as caught:
        yield
    assert (caught.value.code, words in caught.value.message) == (code, True), caught.value


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.001)
