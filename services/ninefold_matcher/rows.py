"""A party's table, read and checked in full before any of it is matched."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ninefold.errors import InputError
from ninefold.spec.table import Kind
from ninefold.tables.columns import feature_columns
from ninefold.tables.features import infer_kind, read_feature, stray_text_warning
from ninefold.tables.ids import read_ids, row_numbers
from ninefold.tables.labels import read_labels, read_splits
from ninefold.tables.numbers import typed_exactly
from ninefold.tables.reader import Reader
from ninefold.tables.snapshot import Snapshot
from ninefold.tables.text import as_written
from ninefold_matcher.demands import Demands

ROW_NUMBER = "row"
"""The name of the ID column of a table that has none."""


@dataclass(frozen=True)
class Rows:
    """Everything here is in the file's order. A position is an index into it."""

    table: pa.Table
    typed: bool
    id_column: str | None
    ids: pa.ChunkedArray
    """All null without an `id_column`."""
    kinds: dict[str, Kind]
    features: dict[str, pa.ChunkedArray]
    label_column: str | None
    labels: NDArray[np.float32] | None
    splits: NDArray[np.int8] | None
    warnings: list[str]

    @classmethod
    def read(cls, path: str, demands: Demands) -> Self:
        options, origin = demands.options, demands.origin
        reader = Reader(path)
        demands.check(reader.columns)
        table = reader.read()
        if demands.trains and not len(table):
            raise InputError(f"{origin.file} is empty below its header, so there is nothing to train on.")

        no_ids = pa.chunked_array([pa.nulls(len(table), pa.string())])
        ids = no_ids if options.id is None else read_ids(table, options.id, origin)
        labels = splits = None
        if demands.trains and demands.leads and options.label is not None:
            labels = read_labels(table, options.label, options.positive, origin)
            if options.split is not None:
                splits = read_splits(table, options.split, labels, origin)
        kinds, warnings = _kinds(table, demands) if demands.trains else (demands.model_features, [])
        return cls(
            table=table,
            typed=reader.typed,
            id_column=options.id,
            ids=ids,
            kinds=kinds,
            features={name: read_feature(table, name, kinds[name], origin, trained=demands.scores) for name in kinds},
            label_column=options.label if options.label in reader.columns else None,
            labels=labels,
            splits=splits,
            warnings=warnings,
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

    def as_result(self, positions: NDArray[np.int64], given: dict[str, Kind]) -> pa.Table:
        """All columns, for the user. Types come from the whole file, so they do not depend on who was matched."""
        columns = {}
        for name in self.table.column_names:
            if name == self.id_column:
                column = self.ids
            elif self.typed:
                column = self.table[name]
            elif given.get(name) == "category":
                column = as_written(self.table[name])
            else:
                column = typed_exactly(self.table[name])
            columns[name] = column.take(positions)
        return pa.table(columns)


def _kinds(table: pa.Table, demands: Demands) -> tuple[dict[str, Kind], list[str]]:
    """The kind of each feature, and warnings about those that were close calls."""
    given = demands.options.types or {}
    kinds = {
        name: given.get(name) or infer_kind(table[name])
        for name in feature_columns(table.column_names, demands.options)
    }
    inferred_categories = (name for name, kind in kinds.items() if kind == "category" and name not in given)
    warnings = (stray_text_warning(table, name, demands.origin) for name in inferred_categories)
    return kinds, [warning for warning in warnings if warning]
