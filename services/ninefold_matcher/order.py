"""The canonical order of a party's rows: by a hash of the ID, the ID, the content other than the label, and the label.

Parties that keep the same IDs thus hold them in the same order without a word about it, and shuffling a file's rows
or columns changes no model. The label comes last so that a row's place, which a partner sees, tells least about it.
"""

from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ninefold.errors import InputError
from ninefold.tables.hashing import Hashes, hash_cells, hash_feature, hash_rows, hash_text
from ninefold.tables.names import in_order
from ninefold.tables.origin import counted
from ninefold_matcher.demands import Demands
from ninefold_matcher.rows import Rows


@dataclass(frozen=True)
class Order:
    positions: NDArray[np.int64]
    """Of all rows, in canonical order."""
    people: Hashes
    """By position: the hash of the row's ID, or of its content where it has none."""
    contents: Hashes
    """By position: the hash of all but the row's sole ID, label included."""

    @classmethod
    def of(cls, rows: Rows) -> Self:
        others = in_order(set(rows.table.column_names) - {*rows.id_columns, rows.label_column})
        cells = chain(
            (hash_cells(rows.table[name], rows.types[name]) for name in others),
            (hash_feature(rows.features[name]) for name in in_order(rows.features)),
            (hash_text(key) for key in rows.keys.values() if len(rows.keys) > 1),
        )
        content = hash_rows(cells, len(rows))
        people = np.where(rows.ids.is_valid().to_numpy(), hash_text(rows.ids), content)
        keys = {"people": people, "id": rows.ids, "content": content}
        if rows.labels is not None:
            keys["label"] = rows.labels
        if rows.label_column is not None:
            keys["label_as_written"] = hash_cells(rows.table[rows.label_column], rows.types[rows.label_column])
            content = hash_rows([content, keys["label_as_written"]], len(rows))
        positions = pc.sort_indices(pa.table(keys), [(key, "ascending") for key in keys])
        return cls(positions.to_numpy().astype(np.int64), people, content)


@dataclass(frozen=True)
class IdGroups:
    """Some rows that have an ID, in canonical order, where those of one ID stand together."""

    ids: list[str]
    """Distinct."""
    sizes: NDArray[np.int64]
    """The number of rows of each ID."""
    positions: NDArray[np.int64]

    @classmethod
    def of(cls, rows: Rows, order: Order, kind: str, among: NDArray[np.bool_]) -> Self:
        key = rows.keys[kind]
        positions = order.positions[(among & key.is_valid().to_numpy())[order.positions]]
        ids = key.take(positions)
        if kind != next(iter(rows.keys)):  # the rows are in the order of their first key
            by = pa.table({"hash": hash_text(ids), "id": ids})
            places = pc.sort_indices(by, [(name, "ascending") for name in by.column_names]).to_numpy()
            positions, ids = positions[places], ids.take(places)
        first = np.ones(len(ids), np.bool_)
        first[1:] = pc.not_equal(ids[1:], ids[:-1]).to_numpy()
        starts = np.flatnonzero(first)
        return cls(ids.take(starts).to_pylist(), np.diff(starts, append=len(ids)), positions)

    def rows_of(self, chosen: NDArray[np.int64]) -> NDArray[np.int64]:
        """The positions of all rows of some IDs, given by their indices."""
        wanted = np.zeros(len(self.ids), np.bool_)
        wanted[chosen] = True
        return self.positions[np.repeat(wanted, self.sizes)]

    def one_row_each(self, order: Order, demands: Demands) -> NDArray[np.int64]:
        """The position of the row that stands for each ID at a partner."""
        starts: NDArray[np.int64] = np.cumsum(self.sizes) - self.sizes
        if demands.options.duplicates is not None:
            choose = np.minimum if demands.options.duplicates == "first" else np.maximum
            return choose.reduceat(self.positions, starts)
        contents = order.contents[self.positions]
        differing = np.minimum.reduceat(contents, starts) != np.maximum.reduceat(contents, starts)
        if differing.any():
            origin, positions = demands.origin, self.rows_of(np.flatnonzero(differing))
            raise InputError(
                f"{origin.file} repeats {counted(int(differing.sum()), 'ID')} on rows that differ "
                f"({len(positions):,} rows, first row {positions.min() + 1}), and a partner needs one row for each ID. "
                f'Remove the duplicates, or set {origin.key("duplicates")} to "first" or "last".'
            )
        return self.positions[starts]
