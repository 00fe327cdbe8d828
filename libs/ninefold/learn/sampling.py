"""Which rows are held out, and the order of an epoch.

Both come from a hash written out here. Parties must agree on them, and a library's generator may change its stream
between the releases that two parties have installed.
"""

import numpy as np
from numpy.typing import NDArray

from ninefold.tables.snapshot import TEST, TRAIN, VALIDATION

UNUSED = 3
"""The role of a row without a label, beside the snapshot's TRAIN, VALIDATION and TEST."""

Roles = NDArray[np.int8]
Rows = NDArray[np.int64]

BLOCK_ROWS = 1024
WINDOW_BLOCKS = 256

_VALIDATION_SHARE = 0.1
_FEWEST_VALIDATION_ROWS = 20
_MOST_VALIDATION_ROWS = 100_000
_HOLDOUT, _VALIDATION, _BLOCKS, _WINDOW = range(4)


def hold_out(
    people: NDArray[np.uint64], labels: NDArray[np.float32], splits: Roles | None, share: float, seed: int
) -> Roles:
    """Each row's role: from `splits` if given, and otherwise the same for all labelled rows of a person."""
    if splits is None:
        splits = np.where(_uniform(people, seed, _HOLDOUT) < share, TEST, TRAIN)
    return np.where(np.isnan(labels), UNUSED, splits).astype(np.int8)


def with_validation(roles: Roles, people: NDArray[np.uint64], labels: NDArray[np.float32], seed: int) -> Roles:
    """Moves some people from training to validation, unless the user chose such rows or too few can be spared."""
    if (roles == VALIDATION).any():
        return roles
    training = roles == TRAIN
    share = min(_VALIDATION_SHARE, _MOST_VALIDATION_ROWS / int(training.sum()))
    moved = training & (_uniform(people, seed, _VALIDATION) < share)
    if moved.sum() < _FEWEST_VALIDATION_ROWS or not has_both_classes(labels[training & ~moved]):
        return roles
    return np.where(moved, VALIDATION, roles).astype(np.int8)


def has_both_classes(labels: NDArray[np.float32]) -> bool:
    return bool((labels == 0).any() and (labels == 1).any())


def epoch_order(count: int, seed: int, epoch: int) -> Rows:
    """Shuffles fixed blocks, then the rows within each window of blocks, so that it can be read by windows."""
    blocks = _shuffled(np.arange(-(-count // BLOCK_ROWS)), seed, _BLOCKS, epoch)
    windows = []
    for first in range(0, len(blocks), WINDOW_BLOCKS):
        rows = (blocks[first : first + WINDOW_BLOCKS, None] * BLOCK_ROWS + np.arange(BLOCK_ROWS)).ravel()
        windows.append(_shuffled(rows[rows < count], seed, _WINDOW, epoch))
    return np.concatenate(windows)


def _shuffled(values: Rows, *key: int) -> Rows:
    return values[np.argsort(_hash(values.astype(np.uint64), *key))]


def _uniform(values: NDArray[np.uint64], *key: int) -> NDArray[np.float64]:
    return (_hash(values, *key) >> np.uint64(11)) / 2.0**53


def _hash(values: NDArray[np.uint64], *key: int) -> NDArray[np.uint64]:
    """A bijection for each key, so distinct values never tie."""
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
