"""Trees of pseudorandom blocks (Goldreich, Goldwasser and Micali), of which the peer rebuilds all but one leaf each.

This is the puncturing of Boyle et al., CCS 2019. For each level, the peer gets by oblivious transfer the XOR of all
left children or of all right ones. Many trees grow side by side: a level has a row for each node and a column for each
tree, with the left children in its first half.
"""

import numpy as np
from numpy.typing import NDArray

from ninefold.psi.vole.blocks import Blocks, Hash, derive_key, random_blocks
from ninefold.psi.vole.transfers import Bits


def grow(trees: int, depth: int, seed: bytes) -> tuple[Blocks, Blocks]:
    """The leaves, and the sums by side, level and tree."""
    nodes, sums = random_blocks(trees)[None], np.empty((2, depth, trees, 2), np.uint64)
    for level in range(depth):
        nodes = _children(nodes, seed)
        sums[:, level] = _sums(nodes)
    return nodes, sums


def regrow(sides: Bits, sums: Blocks, seed: bytes) -> tuple[Blocks, NDArray[np.int64]]:
    """From one side's sum, by level and tree: the leaves, and each tree's unknown one, which is left at zero."""
    trees = np.arange(sides.shape[1])
    nodes, unknown = np.zeros((1, len(trees), 2), np.uint64), np.zeros(len(trees), np.int64)
    for side, total in zip(sides.astype(np.int64), sums, strict=True):
        half, nodes = len(nodes), _children(nodes, seed)
        nodes[unknown, trees] = nodes[unknown + half, trees] = 0
        nodes[unknown + half * side, trees] = total ^ _sums(nodes)[side, trees]
        unknown += half * (1 - side)
    return nodes, unknown


def _children(nodes: Blocks, seed: bytes) -> Blocks:
    """Each level of each batch has keys of its own, so that a guess at a node serves no other."""
    return np.concatenate([Hash(derive_key(side, seed, len(nodes).to_bytes(4)))(nodes) for side in ("left", "right")])


def _sums(nodes: Blocks) -> Blocks:
    sums: Blocks = np.bitwise_xor.reduce(nodes.reshape(2, -1, *nodes.shape[1:]), axis=1)
    return sums
