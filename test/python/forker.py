"""Forks a server for each line of its input, since starting Python takes seconds in a guest.

A line is JSON: `address` and `options`. The server prints its `pid` and its bound `address`.
"""

import asyncio
import json
import logging
import os
import signal
import ssl
import sys
import traceback

import operated
from subject import create_server

from rdma_rpc import Keepalive, Limits


def tls_context(cert, key):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(cert, key)
    return context


async def serve(address, options, parent_fd):
    kinds = {"limits": Limits, "keepalive": Keepalive, "tls": tls_context}
    options["use"] = [getattr(operated, name) for name in options.get("use", [])]
    server = create_server(**{name: kinds[name](**it) if name in kinds else it for name, it in options.items()})
    print(json.dumps({"pid": os.getpid(), "address": await server.listen(address)}), flush=True)
    asyncio.get_running_loop().add_reader(parent_fd, os._exit, 0)
    await asyncio.Future()


logging.getLogger("rdma_rpc").addHandler(logging.NullHandler())
signal.signal(signal.SIGCHLD, signal.SIG_IGN)
parent_fd, alive_fd = os.pipe()
for line in sys.stdin:
    if os.fork() == 0:
        os.close(alive_fd)
        try:
            asyncio.run(serve(**json.loads(line), parent_fd=parent_fd))
        except Exception:
            print(json.dumps({"error": traceback.format_exc()}), flush=True)
        os._exit(1)
