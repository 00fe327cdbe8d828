"""A party's table, read and checked in full before any of it is matched."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ninefold.errors import InputError
from ninefold.spec.table import Kind
from ninefold.tables import results
from ninefold.tables.columns import feature_columns
from ninefold.tables.features import kind_of, read_feature
from ninefold.tables.ids import read_ids, row_numbers
from ninefold.tables.labels import read_labels, read_splits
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
    id_column: str | None
    ids: pa.ChunkedArray
    """All null without an `id_column`."""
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

        no_ids = pa.chunked_array([pa.nulls(len(table), pa.string())])
        ids = no_ids if options.id is None else read_ids(table[options.id], options.id, options, origin)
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
            id_column=options.id,
            ids=ids,
            times=times,
            kinds=kinds,
            features={
                name: read_feature(table[name], name, types[name], kind, origin, trained=demands.scores)
                for name, kind in kinds.items()
            },
            label_column=options.label if options.label in reader.columns else None,
            labels=labels,
            splits=splits,
            warnings=[*reader.warnings, *filter(None, remarks)][:MOST_WARNINGS],
        )

    def __len__(self) -> int:
        return len(self.table)

    def snapshot(self, positions: NDArray[np.int64], matched: int, people: NDArray[np.uint64]) -> Snapshot:
        return Snapshot(
            matched=matched,
            id_column=self.id_column or ROW_NUMBER,
            ids=(self.ids if self.id_column else row_numbers(len(self))).take(positions),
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
            column = (self.ids if name == self.id_column else self.table[name]).take(positions)
            if name != self.id_column and not demands.reader.typed and column.type == pa.string():
                as_text = given.get(name) in ("category", "date")
                column = results.as_written(column) if as_text else results.typed(column, self.types[name])
            columns[name] = column
        return pa.table(columns)
