"""The model: a linear layer. `npm run python -- examples/python/model.py [ADDRESS]`"""

import asyncio
import signal
import sys
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from rdma_rpc import Call, Server

FEATURES = 4
WEIGHTS = np.arange(FEATURES * 2, dtype=np.float32).reshape(FEATURES, 2)

server = Server()


class Tensor(TypedDict):
    """A typed array has one dimension, so a tensor's shape travels beside its elements."""

    shape: list[int]
    data: NDArray[np.float32]


# A plain function runs in a thread, so a slow model does not stop the connection.
@server.method("Model/embed")
def embed(tensor: Tensor, call: Call) -> Tensor:
    batch = tensor["data"].reshape(tensor["shape"])
    if batch.shape[-1] != FEATURES:
        raise call.error("wrongWidth", {"expected": FEATURES}, "INVALID_ARGUMENT")
    vectors = batch @ WEIGHTS
    return {"shape": list(vectors.shape), "data": vectors.ravel()}


async def main(address: str = "shm://model") -> None:
    stopped = asyncio.Event()
    for number in signal.SIGINT, signal.SIGTERM:
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    async with server:
        print("Listening on", await server.listen(address), flush=True)
        await stopped.wait()


asyncio.run(main(*sys.argv[1:]))
