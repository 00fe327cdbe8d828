"""A snapshot's rows in any order. They are copied to nameless scratch, which the kernel pages in as it is read."""

import array
import itertools
import mmap
import tempfile
from collections.abc import Iterable
from typing import IO, Any, Self

import numpy as np
import pyarrow as pa
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from numpy.typing import NDArray

from ninefold.tables.snapshot import SnapshotFile

_BLOCK_BYTES = 64 << 20
_SEALED_BYTES, _SEALED_BYTES_A_COLUMN = 16 << 10, 512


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
        if len(rows) == 1:  # as in most live requests
            at = int(self._starts.searchsorted(rows[0], "right")) - 1
            return pa.Table.from_batches([self._block(at).slice(int(rows[0] - self._starts[at]), 1)])
        if len(self._starts) == 2:
            return pa.Table.from_batches([self._blocks[0].take(rows)])
        order = np.argsort(rows, kind="stable")
        numbers, firsts = np.unique(self._starts.searchsorted(rows[order], "right") - 1, return_index=True)
        parts = zip(numbers.tolist(), np.split(rows[order], firsts[1:]), strict=True)
        found = [self._block(at).take(part - self._starts[at]) for at, part in parts]
        return pa.Table.from_batches(found).take(np.argsort(order))

    def _block(self, number: int) -> pa.RecordBatch:
        return self._blocks[number]


class SealedDirectory(Directory):
    """Leaves nothing readable on the disk. The first rows stay in memory, and the others are encrypted in small blocks,
    under a key that only this object has."""

    def _copy(self, schema: pa.Schema, tables: Iterable[pa.Table]) -> None:
        self._schema, self._cipher = schema, AESGCM(AESGCM.generate_key(256))
        held, lengths, ends = list[pa.Table](), array.array("q"), array.array("q", [0])
        with tempfile.TemporaryFile() as file:
            for table in tables:
                if sum(one.nbytes for one in held) < _BLOCK_BYTES // 2:
                    held.append(table)
                    continue
                size = max(_SEALED_BYTES, _SEALED_BYTES_A_COLUMN * len(schema))
                for batch in table.to_batches(max(len(table) * size // max(table.nbytes, 1), 1)):
                    file.write(self._cipher.encrypt(len(ends).to_bytes(12), batch.serialize().to_pybytes(), None))
                    lengths.append(len(batch))
                    ends.append(file.tell())
            self._sealed, self._ends = mapped(file) if lengths else b"", ends
        self._blocks = pa.concat_tables(held).combine_chunks().to_batches() if held else []
        self._starts = np.cumsum([0, *map(len, self._blocks), *lengths])

    def _block(self, number: int) -> pa.RecordBatch:
        if (at := number - len(self._blocks) + 1) < 1:
            return self._blocks[number]
        content = self._cipher.decrypt(at.to_bytes(12), self._sealed[self._ends[at - 1] : self._ends[at]], None)
        return pa.ipc.read_record_batch(pa.py_buffer(content), self._schema)
