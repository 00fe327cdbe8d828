"""A snapshot's rows in any order. They are copied to nameless scratch, which the kernel pages in as it is read."""

import mmap
import tempfile
from typing import IO, Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ninefold.tables.snapshot import SnapshotFile

_BLOCK_BYTES = 64 << 20


def mapped(file: IO[bytes]) -> mmap.mmap:
    """It outlives the file."""
    file.flush()
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


class Directory:
    def __init__(self, snapshot: SnapshotFile, columns: list[str], rows: int | None = None) -> None:
        """Of those of these columns that it has, and its first rows."""
        self.rows = snapshot.rows if rows is None else rows
        self._blocks: list[pa.RecordBatch] = []
        self._schema = pa.schema([field for field in snapshot.schema if field.name in set(columns)])
        with tempfile.TemporaryFile() as file:
            with pa.ipc.new_stream(file, self._schema) as writer:
                held: list[pa.Table] = []
                for places, table in snapshot.tables(self._schema.names, 0, self.rows if self._schema else 0):
                    held.append(table)
                    if places.stop == self.rows or sum(one.nbytes for one in held) >= _BLOCK_BYTES:
                        writer.write_table(pa.concat_tables(held).combine_chunks())
                        held = []
            self._blocks = list(pa.ipc.open_stream(pa.py_buffer(mapped(file))))
        self._starts = np.cumsum([0, *map(len, self._blocks)])

    def take(self, rows: NDArray[np.integer[Any]]) -> pa.Table:
        if not (self._blocks and len(rows)):
            return self._schema.empty_table()
        if len(self._blocks) == 1:
            return pa.Table.from_batches([self._blocks[0].take(rows)])
        order = np.argsort(rows, kind="stable")
        parts = np.split(rows[order], rows[order].searchsorted(self._starts[1:-1]))
        found = [self._blocks[at].take(part - self._starts[at]) for at, part in enumerate(parts) if len(part)]
        return pa.Table.from_batches(found).take(np.argsort(order))
