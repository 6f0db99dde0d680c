"""The model: a linear layer. `npm run python -- examples/python/model.py [ADDRESS]`"""

import asyncio
import signal
import sys

import numpy as np
from numpy.typing import NDArray

from rdma_rpc import Call, Server

FEATURES = 4
WEIGHTS = np.arange(FEATURES * 2, dtype=np.float32).reshape(FEATURES, 2)

server = Server()


# A plain function runs in a thread, so a slow model does not stop the connection.
@server.method("Model/embed")
def embed(batch: NDArray[np.float32], call: Call) -> NDArray[np.float32]:
    if batch.shape[-1] != FEATURES:
        raise call.error("wrongWidth", {"expected": FEATURES}, "INVALID_ARGUMENT")
    return batch @ WEIGHTS


async def main(address: str = "shm://model") -> None:
    stopped = asyncio.Event()
    for number in signal.SIGINT, signal.SIGTERM:
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    async with server:
        print("Listening on", await server.listen(address), flush=True)
        await stopped.wait()


asyncio.run(main(*sys.argv[1:]))
