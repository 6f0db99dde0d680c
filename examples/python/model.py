"""One worker: `npm run python -- examples/python/model.py [ADDRESS]`"""

import asyncio
import signal
import sys
from collections.abc import AsyncIterator

import model_rpc
import numpy as np
from network import Network
from tracing import tracing_middleware

from rdma_rpc import Call, RpcError, Server, batched

# The pause that a large model would need for each token.
TOKEN_SECONDS = 0.02


class Handlers(model_rpc.ModelHandlers):
    def __init__(self) -> None:
        self._network = Network()

    # Calls that arrive while a batch runs form the next batch. A plain function runs in a thread.
    @batched(max_size=32)
    def predict(
        self, requests: list[model_rpc.ModelPredictInput], calls: list[Call]
    ) -> list[model_rpc.ModelPredictOutput | RpcError]:
        contexts = np.stack([request["context"] for request in requests])
        results: list[model_rpc.ModelPredictOutput | RpcError] = []
        for context, logits in zip(contexts, self._network.logits(contexts), strict=True):
            if (token := self._network.unknown_token(context)) is None:
                results.append({"logits": logits})
            else:
                # An error in a result's place fails that call alone.
                results.append(model_rpc.ModelPredictUnknownTokenError({"token": token}, "INVALID_ARGUMENT"))
        return results

    async def generate(
        self, request: model_rpc.ModelGenerateInput, call: Call
    ) -> AsyncIterator[model_rpc.ModelGenerateOutput]:
        context = request["context"]
        if (token := self._network.unknown_token(context)) is not None:
            raise model_rpc.ModelGenerateUnknownTokenError({"token": token}, "INVALID_ARGUMENT")
        try:
            for _ in range(request["maxTokens"]):
                token = int(self._network.logits(context[np.newaxis]).argmax())
                yield {"token": token}
                context = np.append(context[1:], np.uint8(token))
                await asyncio.sleep(TOKEN_SECONDS)
        finally:
            if call.cancelled:
                print("Stopped generating: the reader has left", flush=True)


async def main(address: str = "shm://model") -> None:
    stopped = asyncio.Event()
    for number in signal.SIGINT, signal.SIGTERM:
        asyncio.get_running_loop().add_signal_handler(number, stopped.set)
    async with Server(use=tracing_middleware(), monitor=True).add(model_rpc.Model, Handlers()) as server:
        print("Listening on", await server.listen(address), flush=True)
        await stopped.wait()


asyncio.run(main(*sys.argv[1:]))
