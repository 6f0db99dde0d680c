"""Runs the verbs that block, and explains those that fail."""

from __future__ import annotations

import asyncio
import errno
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from ... import _native
from ...errors import RpcError, exhausted, unavailable

T = TypeVar("T")

# Not the loop's own executor, whose threads may all be waiting for a transfer.
_threads = ThreadPoolExecutor(4, "rdma-rpc-verbs")


def start(loop: asyncio.AbstractEventLoop, work: _native.Work[T], is_quick: bool) -> asyncio.Future[None]:
    """Quick work runs at once, since it takes less time than a visit to another thread."""
    if not is_quick:
        return loop.run_in_executor(_threads, _native.run, work)
    _native.run(work)
    done = loop.create_future()
    done.set_result(None)
    return done


async def perform(work: _native.Work[T], is_quick: bool = False) -> T:
    await start(asyncio.get_running_loop(), work, is_quick)
    return _native.finish(work)


def explain(error: OSError, what: str) -> RpcError:
    if error.errno == errno.ENOMEM:
        remedy = "Raise it with `ulimit -l`, or give the container the IPC_LOCK capability"
        return exhausted(f"Cannot {what}: locked memory has run out ({error.filename}). {remedy}.")
    if error.errno in (errno.EMFILE, errno.ENFILE):
        return exhausted(f"Cannot {what}: {error}. Check `ulimit -n`.")
    return unavailable(f"Cannot {what}: {error}.")
