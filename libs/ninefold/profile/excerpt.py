"""A sample of a table's features that takes about as long to read whatever the table's size.

A small table is read whole. Of a large one, a few stretches from all over it are read, or the start of a file that
cannot be divided.
"""

from collections.abc import Generator
from contextlib import closing
from typing import NamedTuple, TypeVar, cast

import numpy as np
import pyarrow as pa

from ninefold.errors import InputError
from ninefold.profile.sample import Sample
from ninefold.spec.table import Kind, Source
from ninefold.tables.columns import check_options, feature_columns
from ninefold.tables.features import kind_of, read_feature
from ninefold.tables.forgetting import rows_of
from ninefold.tables.hashing import Hashes
from ninefold.tables.ids import read_ids
from ninefold.tables.reader import Piece, Reader
from ninefold.tables.survey import Survey

STRETCHES = 8
MOST_BYTES = 64 << 20
T = TypeVar("T")


class Excerpt(NamedTuple):
    features: pa.Table
    """They are as `read_feature` gives them, with the rows in a random order."""
    kinds: dict[str, Kind]
    rows: int
    left_out: int
    """How many further features the table has."""


def read_excerpt(source: Source, forgotten: Hashes, most_columns: int) -> Excerpt:
    """Leaves out the rows that no job could match: those of forgotten people, and those without an ID."""
    reader = Reader(source)
    options, origin = reader.options, reader.origin
    check_options(reader.columns, options, origin)
    table = _sample(reader)
    if ids := {name: read_ids(table[name], name, options, origin) for name in options.id_columns}:
        named = np.any([column.is_valid().to_numpy() for column in ids.values()], axis=0)
        table = table.filter(named & ~rows_of(forgotten, ids, options, len(table)))
    table = table.take(np.random.default_rng(0).permutation(len(table)))

    survey = Survey(reader)
    for batch in table.to_batches():
        survey.add(batch)
    types, given, names = survey.types(), options.types or {}, feature_columns(reader.columns, options)
    kinds = {name: given.get(name) or kind_of(types[name]) for name in _evenly(names, most_columns)}
    features = {
        name: read_feature(table[name], name, types[name], kinds[name], origin, trained=False) for name in kinds
    }
    return Excerpt(pa.table(features), kinds, len(table), len(names) - len(kinds))


def _sample(reader: Reader) -> pa.Table:
    size = sum(file.size for file in reader.files)
    try:
        return _starts_of(reader, reader.divide(max(size // STRETCHES, MOST_BYTES // STRETCHES), set()))
    except InputError:  # A span may start inside a quoted cell. A fault of the file is met again.
        return _starts_of(reader, reader.divide(size // STRETCHES, set(range(len(reader.files)))))


def _starts_of(reader: Reader, lots: list[list[Piece]]) -> pa.Table:
    sample, lots = Sample(reader.schema), _evenly(lots, STRETCHES)
    for lot in lots:
        room = MOST_BYTES // len(lots)
        with closing(cast("Generator[pa.RecordBatch]", reader.batches(lot))) as batches:
            for batch in batches:
                sample.add(batch)
                if (room := room - batch.nbytes) <= 0:
                    break
    return sample.table().combine_chunks()


def _evenly(items: list[T], most: int) -> list[T]:
    count = min(len(items), most)
    return [items[number * len(items) // count] for number in range(count)]
