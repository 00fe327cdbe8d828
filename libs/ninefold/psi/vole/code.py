"""The expand-accumulate code (Boyle et al., Crypto 2022), which turns long sparse noise into a pseudorandom vector.

docs/matching.md gives the source of each parameter. The code is public, and the same in every run.
"""

import functools

import numpy as np
from numpy.typing import NDArray

from ninefold.psi.vole.blocks import Blocks, Generator, derive_key

TREES, DEPTH = 512, 10
"""The noise has one position in each tree."""
LENGTH = TREES << DEPTH
OUTPUTS = LENGTH // 5
WEIGHT = 41

_ROWS_AT_ONCE = 256


@functools.cache
def expander() -> NDArray[np.intp]:
    """For each group of outputs, the positions that each of them adds up, by term and output."""
    groups = -(-OUTPUTS // _ROWS_AT_ONCE)
    words = Generator(derive_key("code")).draw(groups * WEIGHT * _ROWS_AT_ONCE // 4).view(np.uint32)
    return (words % LENGTH).astype(np.intp).reshape(groups, WEIGHT, _ROWS_AT_ONCE)


def compress(noise: Blocks) -> Blocks:
    """Overwrites `noise`."""
    np.bitwise_xor.accumulate(noise, axis=0, out=noise)
    outputs = np.empty((len(expander()), _ROWS_AT_ONCE, noise.shape[1]), np.uint64)
    for positions, output in zip(expander(), outputs, strict=True):
        np.bitwise_xor.reduce(noise.take(positions, axis=0), axis=0, out=output)
    return outputs.reshape(-1, noise.shape[1])[:OUTPUTS]
