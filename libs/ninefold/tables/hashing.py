"""The hashes that put rows in an order that no file decides. They are not keyed, so they never leave their party.

Parties align their rows by `hash_text` of the ID: a change to it is a change of protocol.
"""

import hashlib
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ninefold.tables.features import kind_of, values
from ninefold.tables.survey import ColumnType
from ninefold.tables.values.missing import cleaned
from ninefold.tables.values.text import Column, characters, nested_values

Hashes = NDArray[np.uint64]

_MISSING = np.uint64(0x7FF8_0000_0000_0001)
"""The bits of a NaN, so of no number."""


def hash_text(text: pa.ChunkedArray) -> Hashes:
    """The first 8 bytes of each value's SHA-256, read as a big-endian number."""
    distinct = pc.unique(text).drop_null()
    digests = b"".join(hashlib.sha256(value).digest()[:8] for value in distinct.cast(pa.binary()).to_pylist())
    hashes = np.append(np.frombuffer(digests, ">u8").astype(np.uint64), _MISSING)
    chosen: Hashes = hashes[pc.index_in(text, distinct).fill_null(len(distinct)).to_numpy()]
    return chosen


def hash_rows(columns: Iterable[Hashes], rows: int) -> Hashes:
    """One uniform hash a row, from the hashes of its cells."""
    hashes = np.zeros(rows, np.uint64)
    for cells in columns:
        hashes = _mix(hashes ^ _mix(cells))
    return hashes


def hash_cells(column: Column, found: ColumnType) -> Hashes:
    """Equal for equal values, whether the file had types or not, and however they are written."""
    if found.name == "nested":
        return hash_text(pa.chunked_array([[repr(value) for value in nested_values(column)]], pa.string()))
    read = values(column, found, "category" if found.doubt else kind_of(found))
    hashes = hash_feature(read)
    if found.name == "integer" and not found.doubt and (rounded := np.abs(read.to_numpy()) >= 2.0**53).any():
        hashes[rounded] = hash_text(cleaned(column.filter(pa.array(rounded))))
    return hashes


def hash_feature(feature: Column) -> Hashes:
    if pa.types.is_string(feature.type):
        return hash_text(feature)
    numbers = feature.to_numpy() + 0.0  # Turns -0.0 into 0.0.
    hashes: Hashes = np.where(np.isnan(numbers), _MISSING, numbers.view(np.uint64))
    return hashes


def hash_quickly(text: pa.Array) -> Hashes:
    """For counting repeats. It is far faster than `hash_text`, but anyone can make two texts with one hash."""
    data, bounds = characters(text)
    words = np.ndarray(len(data) + 1, "<u8", np.append(data, np.zeros(8, np.uint8)), strides=(1,))
    starts, left = bounds[:-1], np.diff(bounds)
    hashes, rows = _mix(left.astype(np.uint64)), np.arange(len(text))
    while len(rows):
        unused_bits = 8 * (8 - left.clip(1, 8)).astype(np.uint64)
        hashes[rows] = _mix(hashes[rows] ^ (words[starts] << unused_bits) * (left > 0))
        longer = left > 8
        rows, starts, left = rows[longer], starts[longer] + 8, left[longer] - 8
    return hashes


def _mix(values: Hashes) -> Hashes:
    """A step of SplitMix64."""
    values = values + np.uint64(0x9E37_79B9_7F4A_7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58_476D_1CE4_E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D0_49BB_1331_11EB)
    return values ^ (values >> np.uint64(31))
