"""numpy sorts numbers several times faster than it finds their order. So each carries its index in its last bits."""

import numpy as np
from numpy.typing import NDArray


def ascending(hashes: NDArray[np.uint64], shared_bits: int = 0) -> NDArray[np.int64]:
    """The order of uniform numbers that all start with the same `shared_bits`."""
    low = np.uint64((1 << len(hashes).bit_length()) - 1)
    packed = hashes << np.uint64(shared_bits)
    packed &= ~low
    packed |= np.arange(len(hashes), dtype=np.uint64)
    packed.sort()
    order = (packed & low).view(np.int64)
    if len(close := np.flatnonzero((packed[1:] ^ packed[:-1]) <= low)):  # those bits may have decided between them
        places = np.union1d(close, close + 1)
        order[places] = order[places][np.argsort(hashes[order[places]])]
    return order
