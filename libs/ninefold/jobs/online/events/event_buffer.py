"""The cells of the events that a stream remembers, by their serial numbers."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

_BLOCK_ROWS = 4096


class EventBuffer:
    def __init__(self, first: int, table: pa.Table) -> None:
        self.schema: pa.Schema = table.schema
        self.first = first
        self._blocks: list[pa.Table] = []
        for start in range(0, len(table), _BLOCK_ROWS):  # copies, so that each can be freed
            self.add(table.take(np.arange(start, min(start + _BLOCK_ROWS, len(table)))))

    def add(self, table: pa.Table) -> None:
        if len(table) and self._blocks and len(self._blocks[-1]) < _BLOCK_ROWS:
            table = pa.concat_tables([self._blocks.pop(), table])
        self._blocks += [table.combine_chunks()] if len(table) else []

    def drop_before(self, row: int) -> None:
        while self._blocks and self.first + len(self._blocks[0]) <= row:
            self.first += len(self._blocks.pop(0))

    def rewrite(self, change: Callable[[pa.Table], pa.Table]) -> None:
        self._blocks = [change(block).combine_chunks() for block in self._blocks]

    def put(self, row: int, columns: dict[str, NDArray[np.int64]]) -> None:
        """Sets new values for some columns, from this row on."""
        start = row - self.first
        for number, block in enumerate(self._blocks):
            for name, values in columns.items():
                if start < len(block) and start + len(values) > 0:
                    own = self._blocks[number][name].to_numpy().copy()
                    own[max(start, 0) : start + len(values)] = values[max(-start, 0) : len(block) - start]
                    self._blocks[number] = self._blocks[number].set_column(block.column_names.index(name), name, [own])
            start -= len(block)

    def whole(self) -> pa.Table:
        return pa.concat_tables(self._blocks) if self._blocks else self.schema.empty_table()

    def take(self, rows: NDArray[np.int64]) -> pa.Table:
        if not len(rows):
            return self.schema.empty_table()
        starts = np.cumsum([self.first, *map(len, self._blocks)])
        blocks = starts.searchsorted(rows, "right") - 1
        parts = [self._blocks[at].take(rows[blocks == at] - starts[at]) for at in np.unique(blocks)]
        if len(parts) == 1:
            return parts[0]
        return pa.concat_tables(parts).take(np.argsort(np.argsort(blocks, kind="stable")))
