"""What memory_owner.py holds and memory_reader.py expects."""

import numpy as np
from numpy.typing import NDArray

MIB = 2**20
TABLE_BYTES = 16 * MIB
PAGE_BYTES = 64 * 1024
# 25 layers of 8 MiB, each with two matrices and a bias.
SHAPES = {
    f"layers.{layer}.{name}": shape
    for layer in range(25)
    for name, shape in (("up.weight", (1024, 1024)), ("down.weight", (1023, 1024)), ("down.bias", (1024,)))
}
WEIGHTS_BYTES = 200 * MIB


def table_contents() -> NDArray[np.uint8]:
    return np.arange(TABLE_BYTES // 4, dtype=np.uint32).view(np.uint8)
