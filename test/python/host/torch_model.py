"""A torch model in bfloat16. It serves until its standard input closes."""

import asyncio
import sys

import numpy as np
import torch

from rdma_rpc import Server, tensor

layer = torch.nn.Linear(3, 2, bias=False, dtype=torch.bfloat16)
layer.weight.data = torch.tensor([[1, 2, 3], [0.5, 0, -1]], dtype=torch.bfloat16)
server = Server()


@server.method("Torch/run", input=tensor("float32", [None, 3]), output=tensor("bfloat16"))
def run(batch, call):
    return layer(torch.from_numpy(batch).bfloat16())


@server.method("Torch/convert")
def convert(name, call):
    return torch.tensor([[0, 1, 2], [3, 4, 6]]).to(getattr(torch, name)).T


@server.method("Torch/describe")
def describe(array, call):
    return {"dtype": array.dtype.name, "values": array.astype(np.float32).tolist(), "same": array}


@server.method("Torch/negated")
def negated(_, call):
    return torch.tensor([1j]).conj().imag


async def main():
    async with server:
        print(await server.listen(sys.argv[1]), flush=True)
        await asyncio.to_thread(sys.stdin.read)


asyncio.run(main())
