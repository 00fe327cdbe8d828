"""The order of an epoch, and the draws by which rows are held out.

Both come from a hash written out here. Parties must agree on them, and a library's generator may change its stream
between the releases that two parties have installed.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ninefold.sorting import ascending

Roles = NDArray[np.int8]
Rows = NDArray[np.int64]

BLOCK_ROWS = 1024
WINDOW_BLOCKS = 256

GROUPS = 20
"""People fall into this many groups, from which a confidence interval is computed."""
FOR_HOLDOUT, FOR_VALIDATION, _BLOCKS, _WINDOW, _GROUP = range(5)


@dataclass(frozen=True)
class Epoch:
    """Shuffles fixed blocks of rows, then the rows within each window of blocks, so that it can be read by windows."""

    rows: int
    seed: int
    number: int

    @cached_property
    def _blocks(self) -> Rows:
        return _shuffled(np.arange(-(-self.rows // BLOCK_ROWS)), self.seed, _BLOCKS, self.number)

    @cached_property
    def _starts(self) -> Rows:
        sizes = np.minimum(self.rows - self._blocks * BLOCK_ROWS, BLOCK_ROWS)
        return np.append(0, np.add.reduceat(sizes, np.arange(0, len(sizes), WINDOW_BLOCKS)).cumsum())

    def window_at(self, place: int) -> tuple[int, int, int]:
        """Returns the number of the window that holds this position of the order, with its start and its end."""
        number = int(self._starts.searchsorted(place, "right")) - 1
        return number, int(self._starts[number]), int(self._starts[number + 1])

    def window(self, number: int) -> tuple[list[tuple[int, int]], Rows]:
        """Returns the window's runs of rows, and its order as indices into those runs laid end to end."""
        firsts = np.sort(self._blocks[number * WINDOW_BLOCKS : (number + 1) * WINDOW_BLOCKS]) * BLOCK_ROWS
        rows = (firsts[:, None] + np.arange(BLOCK_ROWS)).ravel()
        order = ascending(_hash(rows[rows < self.rows].astype(np.uint64), self.seed, _WINDOW, self.number))
        return [(first, min(first + BLOCK_ROWS, self.rows)) for first in firsts.tolist()], order


def groups_of(people: NDArray[np.uint64]) -> NDArray[np.uint64]:
    return _hash(people, _GROUP) % np.uint64(GROUPS)


def _shuffled(values: Rows, *key: int) -> Rows:
    return values[np.argsort(_hash(values.astype(np.uint64), *key))]


def uniform(values: NDArray[np.uint64], *key: int) -> NDArray[np.float64]:
    return (_hash(values, *key) >> np.uint64(11)) / 2.0**53


def _hash(values: NDArray[np.uint64], *key: int) -> NDArray[np.uint64]:
    """The hash is a bijection for each key, so distinct values never tie."""
    salt = np.zeros(1, np.uint64)
    for part in key:
        salt = _split_mix(salt ^ np.uint64(part))
    return _split_mix(values ^ salt)


def _split_mix(values: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """One step of SplitMix64."""
    values = values + np.uint64(0x9E3779B97F4A7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return values ^ (values >> np.uint64(31))
