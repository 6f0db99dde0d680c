"""A network of three layers, whose batch of 32 takes about 2 ms on one core."""

import time
from collections.abc import Sequence
from functools import partial
from timeit import repeat

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

BATCH_SIZE = 32
# As in load/model.ts.
INPUTS, OUTPUTS = 256, 64
BATCH_SECONDS = 0.002


class Network:
    def __init__(self, width: int) -> None:
        random = np.random.default_rng(0)
        shapes = [(INPUTS, width), (width, width), (width, OUTPUTS)]
        self.layers = [random.standard_normal(shape, dtype=np.float32) / np.float32(32) for shape in shapes]

    def forward(self, batch: Floats) -> Floats:
        """Each row keeps its first value, by which a caller knows its own result."""
        first, second, last = self.layers
        outputs: Floats = np.maximum(np.maximum(batch @ first, 0) @ second, 0) @ last
        outputs[:, 0] = batch[:, 0]
        return outputs


full_batch = np.random.default_rng(1).standard_normal((BATCH_SIZE, INPUTS), dtype=np.float32)


def fit_network() -> Network:
    """The width is found by trying, since one build of numpy multiplies thirty times as fast as another."""
    width = 32
    while True:
        network = Network(width)
        if min(repeat(partial(network.forward, full_batch), timer=time.thread_time, number=1)) >= 0.95 * BATCH_SECONDS:
            return network
        width += width // 16


forward = fit_network().forward


def run_batch(inputs: Sequence[Floats]) -> list[Floats]:
    return list(forward(np.stack(inputs)))


def own_rate(seconds: float) -> float:
    """Inputs a second at full batches, which are stacked already."""
    batches, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        forward(full_batch)
        batches += 1
    return batches * BATCH_SIZE / elapsed
