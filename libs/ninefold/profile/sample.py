"""An even sample of a stream of rows."""

import numpy as np
import pyarrow as pa

MOST_ROWS, FEWEST_ROWS, MOST_BYTES = 20_000, 500, 16 << 20


class Sample:
    """Each row draws a number, and those with the least are kept."""

    def __init__(self, schema: pa.Schema) -> None:
        self._random = np.random.default_rng(0)
        self._table = schema.empty_table()
        self._draws = np.zeros(0)
        self._bar = 1.0

    def add(self, batch: pa.RecordBatch) -> None:
        draws = self._random.random(len(batch))
        if (chosen := np.flatnonzero(draws < self._bar)).size:
            self._table = pa.concat_tables([self._table, pa.table(batch.take(chosen))])
            self._draws = np.append(self._draws, draws[chosen])
            if len(self._table) > 2 * self._capacity():
                self.table()

    def table(self) -> pa.Table:
        if len(self._table) > (most := self._capacity()):
            kept = np.argsort(self._draws)[:most]
            self._table, self._draws = self._table.take(kept), self._draws[kept]
            self._bar = self._draws[-1]
        return self._table

    def _capacity(self) -> int:
        fitting = MOST_BYTES * len(self._table) // (self._table.get_total_buffer_size() + 1)
        return int(min(max(fitting, FEWEST_ROWS), MOST_ROWS))
