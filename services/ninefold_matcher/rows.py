"""A party's table, read and checked in full before any of it is matched."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ninefold.errors import InputError
from ninefold.spec.table import Kind
from ninefold.tables import results
from ninefold.tables.columns import feature_columns
from ninefold.tables.features import kind_of, read_feature
from ninefold.tables.ids import read_ids, row_numbers
from ninefold.tables.keys import key_of, unreadable
from ninefold.tables.labels import read_labels, read_splits
from ninefold.tables.origin import counted
from ninefold.tables.snapshot import Snapshot
from ninefold.tables.survey import ColumnType, Survey
from ninefold.tables.times import read_times
from ninefold_matcher.demands import Demands

MOST_WARNINGS = 50
ROW_NUMBER = "row"
"""The name of the ID column of a table that has none."""


@dataclass(frozen=True)
class Rows:
    """Everything here is in the file's order. A position is an index into it."""

    table: pa.Table
    types: dict[str, ColumnType]
    id_columns: dict[str, pa.ChunkedArray]
    """As text, for results."""
    keys: dict[str, pa.ChunkedArray]
    """What is matched, by kind of ID."""
    ids: pa.ChunkedArray
    """Each row's first key that is not null, if it has one."""
    times: pa.ChunkedArray | None
    """In a job with a window."""
    kinds: dict[str, Kind]
    features: dict[str, pa.ChunkedArray]
    label_column: str | None
    labels: NDArray[np.float32] | None
    splits: NDArray[np.int8] | None
    warnings: list[str]

    @classmethod
    def read(cls, demands: Demands) -> Self:
        reader, options, origin = demands.reader, demands.options, demands.origin
        survey, batches = Survey(reader), []
        for batch in reader.batches():
            survey.add(batch)
            batches.append(batch)
        table, types = pa.Table.from_batches(batches, reader.schema), survey.types()
        if demands.trains and not len(table):
            raise InputError(f"{origin.file} is empty below its header, so there is nothing to train on.")

        id_columns = {name: read_ids(table[name], name, options, origin) for name in options.id_columns}
        keys, warnings = {}, reader.warnings
        for kind, names in demands.id_kinds().items():
            parts = {name: id_columns[name] for name in names}
            keys[kind] = key_of(kind, parts, options, origin)
            if count := unreadable(kind, parts, keys[kind]):
                warnings.append(f"{origin.column(names[0])} has no possible phone number on {counted(count, 'row')}.")
        labels = splits = None
        if demands.trains and demands.leads and options.label is not None:
            labels = read_labels(table[options.label], options.label, options, origin)
            if options.split is not None:
                splits = read_splits(table[options.split], options.split, labels, origin)
        kinds, given = demands.model_features, options.types or {}
        if demands.trains:
            kinds = {name: given.get(name) or kind_of(types[name]) for name in feature_columns(reader.columns, options)}
        times = None
        if demands.windowed and (name := options.time) is not None:
            times = pa.chunked_array([read_times(table[name], name, types[name], given.get(name), origin)])
        remarks = [types[name].remark for name in kinds if name not in given and kinds[name] == kind_of(types[name])]
        return cls(
            table=table,
            types=types,
            id_columns=id_columns,
            keys=keys,
            ids=pc.coalesce(*keys.values()) if keys else pa.chunked_array([pa.nulls(len(table), pa.string())]),
            times=times,
            kinds=kinds,
            features={
                name: read_feature(table[name], name, types[name], kind, origin, trained=demands.scores)
                for name, kind in kinds.items()
            },
            label_column=options.label if options.label in reader.columns else None,
            labels=labels,
            splits=splits,
            warnings=[*warnings, *filter(None, remarks)][:MOST_WARNINGS],
        )

    def __len__(self) -> int:
        return len(self.table)

    def snapshot(self, positions: NDArray[np.int64], matched: int, people: NDArray[np.uint64]) -> Snapshot:
        (id_column, ids), *more = (self.id_columns or {ROW_NUMBER: row_numbers(len(self))}).items()
        return Snapshot(
            matched=matched,
            id_column=id_column,
            ids=ids.take(positions),
            more_ids={name: values.take(positions) for name, values in more},
            features=pa.table({name: values.take(positions) for name, values in self.features.items()}),
            people=people[positions],
            positions=positions,
            labels=None if self.labels is None else self.labels[positions],
            splits=None if self.splits is None else self.splits[positions],
        )

    def as_result(self, positions: NDArray[np.int64], demands: Demands) -> pa.Table:
        """All columns, for the user. Types come from the whole file, so they do not depend on who was matched."""
        columns, given = {}, demands.options.types or {}
        for name in self.table.column_names:
            column = self.id_columns.get(name, self.table[name]).take(positions)
            if name not in self.id_columns and not demands.reader.typed and column.type == pa.string():
                as_text = given.get(name) in ("category", "date")
                column = results.as_written(column) if as_text else results.typed(column, self.types[name])
            columns[name] = column
        return pa.table(columns)
