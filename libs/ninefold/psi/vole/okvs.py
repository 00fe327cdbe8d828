"""The oblivious key-value store of Raghuraman and Rindal, with three sparse columns to a row and a binary dense part.

A key's value is the XOR of the entries that its row names. So decoding is linear, and encoding solves a sparse system:
rows with a column to themselves are peeled off in rounds, and the few that may be left are solved by elimination.
"""

import math
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ninefold.crypto.cmac import Blocks
from ninefold.errors import TemporaryError
from ninefold.psi.vole.blocks import Hash, derive_key
from ninefold.psi.vole.linear import LinearMap

DENSE = 64
"""The paper needs a column for each bit of statistical security, and a few more: enough for 64 billion IDs."""
_FEWEST_KEYS = 64

Indices = NDArray[np.intp]


class Unsolvable(TemporaryError):
    """The keys' rows are not independent. The sizes make that too rare to be seen."""


class OkvsRows(NamedTuple):
    sparse: Indices
    """Three different columns for each key, by term and key."""
    dense: NDArray[np.uint64]

    @classmethod
    def of(cls, keys: Blocks, entries: int, seed: bytes) -> Self:
        columns = entries - DENSE
        words = Hash(derive_key("sparse", seed))(keys).view(np.uint32)
        first, second, third = ((words[:, term].astype(np.intp) * (columns - term)) >> 32 for term in range(3))
        second += second >= first
        third += third >= np.minimum(first, second)
        third += third >= np.maximum(first, second)
        return cls(np.stack([first, second, third]), Hash(derive_key("dense", seed))(keys)[:, 0].copy())


def size(keys: int, security: float) -> int:
    """How many entries hold up to this many keys, but for a chance of 2^-security: the published fit for weight 3."""
    keys, weight = max(keys, _FEWEST_KEYS), math.log2(3)
    slope = 2 ** (0.555 * math.log2(keys) + 0.093 * weight**3 - 1.01 * weight**2 + 2.925 * weight - 0.133)
    return math.ceil(keys * (1.223 + (security + 9.2) / slope)) + DENSE


def decode(entries: Blocks, rows: OkvsRows) -> Blocks:
    values = LinearMap(entries[-DENSE:])(rows.dense)
    for columns in rows.sparse:
        values ^= entries.take(columns, axis=0)
    return values


def encode(rows: OkvsRows, values: Blocks, count: int) -> Blocks:
    """Returns `count` entries that decode to the values. They are not random, so they must be masked to be sent."""
    entries = np.zeros((count, 2), np.uint64)
    rounds, core = _peel(rows.sparse, count - DENSE)
    if len(core):
        _eliminate(OkvsRows(rows.sparse[:, core], rows.dense[core]), values[core], entries)
        values = values ^ LinearMap(entries[-DENSE:])(rows.dense)
    for keys, own_columns in reversed(rounds):
        others = np.bitwise_xor.reduce(entries.take(rows.sparse.take(keys, axis=1), axis=0))
        entries[own_columns] = values.take(keys, axis=0) ^ others
    return entries


def _peel(sparse: Indices, columns: int) -> tuple[list[tuple[Indices, Indices]], Indices]:
    """Returns each round's keys that have a column which no later key has, and then the keys that are left."""
    keys = np.arange(sparse.shape[1])
    # A column's tally holds how many keys name it, and above that the sum of their numbers.
    marks, tallies = keys << 24 | 1, np.zeros(columns, np.intp)
    np.add.at(tallies, sparse.reshape(-1), np.tile(marks, 3))
    rounds, winner, left = [], np.empty(len(keys), np.intp), np.ones(len(keys), np.bool_)
    touched = np.arange(columns)
    while len(lone := touched[tallies.take(touched) & 0xFFFFFF == 1]):
        found, indices = tallies.take(lone) >> 24, np.arange(len(lone))
        winner[found] = indices  # a key may be found more than once
        once = winner.take(found) == indices
        found = found[once]
        rounds.append((found, lone[once]))
        left[found] = False
        touched = sparse.take(found, axis=1).reshape(-1)
        np.subtract.at(tallies, touched, np.tile(marks.take(found), 3))
    return rounds, np.flatnonzero(left)


def _eliminate(rows: OkvsRows, values: Blocks, entries: Blocks) -> None:
    """Gaussian elimination, with an equation as one integer: its value, then its dense bits, then its sparse ones."""
    used, renumbered = np.unique(rows.sparse, return_inverse=True)
    indices = np.append(np.arange(len(entries) - DENSE, len(entries)), used)
    pivots: dict[int, int] = {}
    for columns, dense, value in zip(renumbered.reshape(3, -1).T.tolist(), rows.dense.tolist(), values, strict=True):
        equation = (sum(1 << column for column in columns) << DENSE | dense) << 128 | int.from_bytes(value.tobytes())
        while (top := equation.bit_length() - 129) in pivots:
            equation ^= pivots[top]
        if top < 0:
            raise Unsolvable("a bucket could not be encoded, by a chance of one in a trillion")
        pivots[top] = equation
    solved: dict[int, int] = {}
    for top, equation in sorted(pivots.items()):
        value = equation % (1 << 128)
        for column, known in solved.items():
            value ^= known if equation >> (128 + column) & 1 else 0
        solved[top] = value
        entries[indices[top]] = np.frombuffer(value.to_bytes(16), np.uint64)
