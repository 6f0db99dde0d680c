"""A network of three layers, whose batch of 32 takes about 2 ms on one core."""

import os
import time
from collections.abc import Sequence

# Before numpy loads its BLAS, whose threads would take the client's core.
os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]

# As in load/model.ts.
BATCH_SIZE = 32
INPUTS, HIDDEN, OUTPUTS = 256, 1280, 64

random = np.random.default_rng(0)
first, second, last = (
    random.standard_normal(shape, dtype=np.float32) / np.float32(32)
    for shape in [(INPUTS, HIDDEN), (HIDDEN, HIDDEN), (HIDDEN, OUTPUTS)]
)


def forward(batch: Floats) -> Floats:
    """Each row keeps its first value, by which a caller knows its own result."""
    outputs: Floats = np.maximum(np.maximum(batch @ first, 0) @ second, 0) @ last
    outputs[:, 0] = batch[:, 0]
    return outputs


def run_batch(inputs: Sequence[Floats]) -> list[Floats]:
    return list(forward(np.stack(inputs)))


def own_rate(seconds: float) -> float:
    """Inputs a second at full batches, which are stacked already."""
    batch = np.ones((BATCH_SIZE, INPUTS), np.float32)
    batches, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        forward(batch)
        batches += 1
    return batches * BATCH_SIZE / elapsed
