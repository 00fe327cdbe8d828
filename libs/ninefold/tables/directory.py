"""A snapshot's rows in any order. They are copied to nameless scratch, which the kernel pages in as it is read."""

import itertools
import mmap
import tempfile
from collections.abc import Iterable
from typing import IO, Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ninefold.tables.snapshot import SnapshotFile

_BLOCK_BYTES = 64 << 20


def mapped(file: IO[bytes]) -> mmap.mmap:
    """Maps the file into memory. The map stays valid after the file is closed."""
    file.flush()
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


class Directory:
    def __init__(self, snapshot: SnapshotFile, columns: list[str], rows: int | None = None) -> None:
        """Copies those of `columns` that the snapshot has. With `rows`, it copies only so many of the first rows."""
        self.rows = snapshot.rows if rows is None else rows
        schema = pa.schema([field for field in snapshot.schema if field.name in set(columns)])
        self._copy(schema, (table for _, table in snapshot.tables(schema.names, 0, self.rows if schema else 0)))

    @classmethod
    def of(cls, schema: pa.Schema, tables: Iterable[pa.Table]) -> Self:
        (directory := cls.__new__(cls))._copy(schema, tables)
        directory.rows = int(directory._starts[-1])
        return directory

    def _copy(self, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
        self._schema, held = schema, list[pa.Table]()
        with tempfile.TemporaryFile() as file:
            with pa.ipc.new_stream(file, schema) as writer:
                for table in itertools.chain(tables, [None]):
                    held += [] if table is None else [table]
                    if held and (table is None or sum(one.nbytes for one in held) >= _BLOCK_BYTES):
                        writer.write_table(pa.concat_tables(held).combine_chunks())
                        held = []
            self._blocks: list[pa.RecordBatch] = list(pa.ipc.open_stream(pa.py_buffer(mapped(file))))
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
