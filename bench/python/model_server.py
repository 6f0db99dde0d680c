"""The servers of the model: rdma-rpc's `batched`, and grpcio with the batcher that its users write."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import msgpack
import numpy as np
import perceptron
from perceptron import Floats
from serving import run, start_grpc

from rdma_rpc import Server, batched


async def serve_rdma_rpc(address: str) -> tuple[object, str]:
    server = Server()

    @server.method("model/infer")
    @batched(max_size=perceptron.BATCH_SIZE)
    def infer(inputs: list[Floats], _: object) -> list[Floats]:
        return perceptron.run_batch(inputs)

    @server.method("model/inferAlone")
    def infer_alone(values: Floats, _: object) -> Floats:
        return perceptron.run_batch([values])[0]

    @server.method("model/ownRate")
    def own_rate(seconds: float, _: object) -> float:
        return perceptron.own_rate(seconds)

    return server, await server.listen(address)


class Batcher:
    """Runs the model on a thread as soon as it is free, with whatever has queued."""

    def __init__(self) -> None:
        self.queue: asyncio.Queue[tuple[Floats, asyncio.Future[Floats]]] = asyncio.Queue()
        self.task = asyncio.create_task(self.run())

    async def infer(self, values: Floats, _: object) -> Floats:
        result: asyncio.Future[Floats] = asyncio.get_running_loop().create_future()
        self.queue.put_nowait((values, result))
        return await result

    async def run(self) -> None:
        loop, thread = asyncio.get_running_loop(), ThreadPoolExecutor(1)
        while True:
            batch = [await self.queue.get()]
            while len(batch) < perceptron.BATCH_SIZE and not self.queue.empty():
                batch.append(self.queue.get_nowait())
            outputs = await loop.run_in_executor(thread, perceptron.run_batch, [values for values, _ in batch])
            for (_, result), output in zip(batch, outputs, strict=True):
                if not result.done():
                    result.set_result(output)


async def serve_grpc(place: str) -> tuple[object, str]:
    import grpc

    async def own_rate(seconds: float, _: object) -> float:
        return perceptron.own_rate(seconds)

    unary = grpc.unary_unary_rpc_method_handler
    methods = {
        "Infer": unary(Batcher().infer, lambda raw: np.frombuffer(raw, np.float32), np.ndarray.tobytes),
        "OwnRate": unary(own_rate, msgpack.unpackb, msgpack.packb),
    }
    return await start_grpc(place, methods)


run(serve_rdma_rpc, grpc=serve_grpc)
