"""The hashes that put rows in an order that no file decides. They are not keyed, so they never leave their party.

Parties align their rows by `hash_text` of the ID: a change to it is a change of protocol.
"""

import hashlib
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ninefold.tables.numbers import floats, is_numeric, typed_exactly
from ninefold.tables.text import cleaned, decoded, has_text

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


def hash_cells(column: pa.ChunkedArray) -> Hashes:
    """Equal for equal values, whether the file had types or not, and however a number is written."""
    column = decoded(column)
    if pa.types.is_string(column.type):
        column = typed_exactly(column)
    if is_numeric(column.type):
        return _hash_numbers(column)
    if has_text(column.type):
        return hash_text(cleaned(column))
    return hash_text(pa.chunked_array([[repr(value) for value in column.to_pylist()]], pa.string()))


def hash_feature(feature: pa.ChunkedArray) -> Hashes:
    """Equal only where a model sees no difference: as categories, 1 and 1.0 are two."""
    return hash_text(feature) if pa.types.is_string(feature.type) else _hash_numbers(feature)


def _hash_numbers(column: pa.ChunkedArray) -> Hashes:
    values = floats(column).to_numpy() + 0.0  # Turns -0.0 into 0.0.
    hashes: Hashes = np.where(np.isnan(values), _MISSING, values.view(np.uint64))
    if not pa.types.is_floating(column.type) and (rounded := np.abs(values) >= 2.0**53).any():
        hashes[rounded] = hash_text(cleaned(column.filter(pa.array(rounded))))
    return hashes


def _mix(values: Hashes) -> Hashes:
    """A step of SplitMix64."""
    values = values + np.uint64(0x9E37_79B9_7F4A_7C15)
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58_476D_1CE4_E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D0_49BB_1331_11EB)
    return values ^ (values >> np.uint64(31))
