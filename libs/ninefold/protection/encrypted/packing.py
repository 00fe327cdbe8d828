"""Blocks of matrices as polynomials, so that one product of those holds a product of these and nothing is rotated.

This is the coefficient packing of Cheetah (Huang et al., USENIX Security 2022). The same blocks of features serve
forwards, times the weights, and backwards, times the targets. Each layout gives the place of every cell of a block.
"""

import itertools
import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from ninefold.protection.encrypted.bfv import DEGREE, Numbers, random_numbers

_CIPHERTEXT_COST, _PLAINTEXT_COST = 20, 2
"""These are rough costs, in units of one product of two blocks."""


@dataclass(frozen=True)
class Packing:
    """The sides of a block. Their product is the degree."""

    rows: int
    inputs: int
    outputs: int

    @classmethod
    def cheapest(cls, rows: int, inputs: int, outputs: int) -> Self:
        def cost(sides: tuple[int, ...]) -> int:
            down, across, out = (-(-whole // side) for whole, side in zip((rows, inputs, outputs), sides, strict=True))
            return _CIPHERTEXT_COST * (down + across) * out + down * across * (_PLAINTEXT_COST + out)

        pairs = itertools.product([1 << power for power in range(DEGREE.bit_length())], repeat=2)
        return cls(*min(((one, two, DEGREE // (one * two)) for one, two in pairs if one * two <= DEGREE), key=cost))

    @property
    def features(self) -> Numbers:
        return np.add.outer(np.arange(self.rows) * self.inputs, np.arange(self.inputs)[::-1])

    @property
    def weights(self) -> Numbers:
        return self._by_output(np.arange(self.inputs))

    @property
    def scores(self) -> Numbers:
        """The layout of the product of features and weights."""
        return self._by_output(self.features[:, 0])

    @property
    def targets(self) -> Numbers:
        return self._by_output(np.arange(self.rows)[::-1] * self.inputs)

    @property
    def sums(self) -> Numbers:
        """The layout of the product of features and targets."""
        return self._by_output(self.features[-1])

    def feature_polynomials(self, strip: Numbers) -> Numbers:
        """The coefficients of each block of one strip of rows, in the layout `features`."""
        return blocks(strip, self.features)[0, :, :, ::-1].reshape(-1, self.rows * self.inputs)

    def _by_output(self, places: Numbers) -> Numbers:
        return np.add.outer(places, np.arange(self.outputs) * self.rows * self.inputs)


def grid(shape: tuple[int, ...], layout: Numbers) -> tuple[int, int]:
    """How many blocks a matrix has, down and across."""
    return -(-shape[0] // layout.shape[0]), -(-shape[1] // layout.shape[1])


def blocks(matrix: Numbers, layout: Numbers, *, hiding: bool = False) -> Numbers:
    """Cuts a matrix into a grid of blocks. The padding is zero, or random if it is `hiding` part of a result."""
    (down, across), (height, width) = grid(matrix.shape, layout), layout.shape
    shape = down * height, across * width
    padded = random_numbers(math.prod(shape)).reshape(shape) if hiding else np.zeros(shape, np.int64)
    padded[: matrix.shape[0], : matrix.shape[1]] = matrix
    return padded.reshape(down, height, across, width).swapaxes(1, 2)


def polynomial(block: Numbers, layout: Numbers, others: Numbers | None = None) -> Numbers:
    """`others` gives the coefficients that hold no cell, and is overwritten."""
    coefficients = np.zeros(layout.max() + 1, np.int64) if others is None else others
    coefficients[layout] = block
    return coefficients
