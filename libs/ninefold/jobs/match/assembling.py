"""Joins the parts' rows into the one file that the user, or the trainer, gets."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from ninefold.jobs.match import spill
from ninefold.jobs.match.layout import TableLayout
from ninefold.jobs.match.rows import ROW_NUMBER
from ninefold.jobs.match.spill import Extent
from ninefold.stage.context import StageContext
from ninefold.stage.subtasks import Subtask
from ninefold.tables import snapshot
from ninefold.tables.hashing import hash_rows

ATTRIBUTED = "attributed"


class Assembled(BaseModel):
    path: str


class Assemble(Subtask[Assembled], stored_as="Assemble"):
    folder: str
    path: str
    form: Literal["result", "snapshot"]
    matched: list[Extent]
    negatives: list[Extent] | int
    """At a partner, its negative samples. At the lead, only their number."""
    unmatched: list[Extent]

    async def do(self, context: StageContext) -> Assembled:
        layout, done = TableLayout.load(context, self.folder), 0
        schema = spill.load(context.storage, self.matched[:1]).schema
        shared = sum(extent.rows for extent in self.matched)
        shared += self.negatives if isinstance(self.negatives, int) else sum(one.rows for one in self.negatives)
        whole, plain = shared + sum(extent.rows for extent in self.unmatched), layout.options.id_columns
        final, flag = schema, None
        if self.form == "snapshot":
            id_column = next(iter(layout.options.id_columns), ROW_NUMBER)
            catalogue = layout.target.catalogue if layout.target else None
            final = schema.with_metadata(snapshot.metadata(shared, id_column, layout.classes, catalogue))
            plain = ["ids", "people", "positions"]
        elif layout.requirements.negatives:
            flag = next(
                name for length in range(len(schema) + 1) if (name := ATTRIBUTED + "_" * length) not in schema.names
            )
            final = schema.append(pa.field(flag, pa.bool_()))

        coded = [name for name in final.names if name not in plain]  # a dictionary of IDs only takes time
        with context.storage.create(self.path) as file, pq.ParquetWriter(file, final, use_dictionary=coded) as out:
            for table, attributed in self._tables(context, schema):
                out.write_table(table.append_column(flag, pa.repeat(attributed, len(table))) if flag else table)
                done += len(table)
                context.progress(done / max(whole, 1))
        return Assembled(path=self.path)

    def _tables(self, context: StageContext, schema: pa.Schema) -> Iterator[tuple[pa.Table, bool]]:
        def stored(extents: list[Extent]) -> Iterator[pa.Table]:
            return (spill.load(context.storage, lot) for lot in spill.lots(extents))

        yield from ((table, True) for table in stored(self.matched))
        if isinstance(self.negatives, int):
            at_once = max(1, min(spill.CHUNK_ROWS, spill.CHUNK_BYTES // 8 // len(schema)))
            for start in range(0, self.negatives, at_once):
                yield self._stand_ins(schema, np.arange(start, min(start + at_once, self.negatives))), False
        else:
            yield from ((table, False) for table in stored(self.negatives))
        yield from ((table, False) for table in stored(self.unmatched))

    def _stand_ins(self, schema: pa.Schema, numbers: np.ndarray[tuple[int], np.dtype[np.int64]]) -> pa.Table:
        """The lead's rows for a partner's negative samples, of which it knows nothing but the label."""
        columns = {field.name: pa.nulls(len(numbers), field.type) for field in schema}
        if self.form == "snapshot":
            columns["people"] = hash_rows([numbers.astype(np.uint64)], len(numbers))
            columns["positions"] = np.full(len(numbers), snapshot.NO_POSITION)
            columns["labels"] = np.zeros(len(numbers), np.float32)
        return pa.table(columns, schema=schema)
