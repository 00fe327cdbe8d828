"""Trees of pseudorandom blocks (Goldreich, Goldwasser and Micali), of which the peer rebuilds all but one leaf each.

This is the puncturing of Boyle et al., CCS 2019. For each level, the peer gets by oblivious transfer the XOR of all
left children or of all right ones. Many trees grow side by side, in the array that ends up with their leaves: a level
has a row for each node and a column for each tree, with the left children in its first half.
"""

import numpy as np
from numpy.typing import NDArray

from ninefold.crypto.cmac import Blocks, aes, encrypt
from ninefold.psi.vole.blocks import derive_key, random_blocks
from ninefold.psi.vole.transfers import Bits

_ROWS_AT_ONCE = 16
"""So many rows fit in the processor's cache."""


def grow(nodes: Blocks, seed: bytes) -> Blocks:
    """Fills `nodes` with the leaves, and returns the sums by side, level and tree."""
    nodes[0] = random_blocks(nodes.shape[1])
    return np.stack([_branch(nodes, 1 << level, seed) for level in range(len(nodes).bit_length() - 1)], axis=1)


def regrow(nodes: Blocks, sides: Bits, sums: Blocks, seed: bytes) -> NDArray[np.int64]:
    """Rebuilds the leaves from one side's sums, by level and tree.

    Returns each tree's unknown leaf, which stays zero.
    """
    trees, unknown = np.arange(sides.shape[1]), np.zeros(sides.shape[1], np.int64)
    nodes[0] = 0
    for level, (side, total) in enumerate(zip(sides.astype(np.int64), sums, strict=True)):
        half = 1 << level
        with_false = _branch(nodes, half, seed)[side, trees]  # the unknown node's child is not its true one
        nodes[unknown + half * side, trees] ^= total ^ with_false
        unknown += half * (1 - side)
        nodes[unknown, trees] = 0
    return unknown


def _branch(nodes: Blocks, count: int, seed: bytes) -> Blocks:
    """Replaces a level by its children, π(x) ⊕ x with a π for each side, and returns each side's sums.

    Each level of each batch has keys of its own, so that a guess at a node serves no other.
    """
    left, right = (aes(derive_key(side, seed, count.to_bytes(4))) for side in ("left", "right"))
    sums = np.zeros((2, *nodes.shape[1:]), np.uint64)
    for start in range(0, count, _ROWS_AT_ONCE):
        end = min(start + _ROWS_AT_ONCE, count)
        parents, second = nodes[start:end], nodes[count + start : count + end]
        np.bitwise_xor(encrypt(right, parents), parents, out=second)
        parents ^= encrypt(left, parents)
        sums[0] ^= np.bitwise_xor.reduce(parents)
        sums[1] ^= np.bitwise_xor.reduce(second)
    return sums
