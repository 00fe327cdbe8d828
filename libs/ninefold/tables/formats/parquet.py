"""Reads Parquet files, whose columns keep their types."""

import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ninefold.tables import limits
from ninefold.tables.formats.base import FileReading, Span

_BATCH_BYTES = 16 << 20
_CELLS_A_BATCH = 2_000_000


class ParquetFile:
    def __init__(self, reading: FileReading) -> None:
        self._file = reading.file
        with self._file.open() as source, pq.ParquetFile(source) as file:
            limits.check_columns(self._file.name, len(file.schema_arrow))
            self.schema = pa.schema([(field.name, _plain(field.type)) for field in file.schema_arrow])
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            self._group_bytes = [group.total_byte_size for group in groups]
            unpacked, rows = sum(self._group_bytes), file.metadata.num_rows
        limits.check_expansion(self._file.name, self._file.size, unpacked)
        self._rows = max(1, min(_CELLS_A_BATCH // max(len(self.schema), 8), _BATCH_BYTES * rows // (unpacked + 1)))

    def spans(self, size: int) -> list[Span]:
        before = np.cumsum([0, *self._group_bytes])[:-1]
        starts = np.unique(before // size, return_index=True)[1].tolist()
        return list(itertools.pairwise([*starts, len(before)])) if len(starts) > 1 else []

    def batches(self, span: Span | None = None) -> Iterator[pa.RecordBatch]:
        """Text is measured while still a dictionary, in which one long value may stand for any number of cells."""
        texts, unpacked = [field.name for field in self.schema if field.type in (pa.string(), pa.binary())], 0
        with (
            self._file.open() as source,
            pq.ParquetFile(source, read_dictionary=texts, buffer_size=1 << 16, pre_buffer=False) as file,
        ):
            for batch in file.iter_batches(self._rows, span and list(range(*span)), use_threads=False):
                size = sum(map(_decoded_bytes, batch.columns))
                unpacked += size
                limits.check_expansion(self._file.name, self._file.size, unpacked)
                batch.validate(full=True)  # Parquet's reader does not check that text is UTF-8.
                rows = max(1, 4 * _BATCH_BYTES * len(batch) // (size + 1))
                for start in range(0, len(batch), rows):
                    yield pa.RecordBatch.from_arrays(batch.slice(start, rows).columns, schema=self.schema)


def _decoded_bytes(column: pa.Array) -> int:
    if pa.types.is_dictionary(column.type) and column.type.value_type in (pa.string(), pa.binary()):
        return int(pc.sum(pc.binary_length(column.dictionary).take(column.indices), min_count=0).as_py())
    return 0


def _plain(kind: pa.DataType) -> pa.DataType:
    """Gives all text one layout. Views are replaced, in lists and structures too, since pyarrow cannot reorder them."""
    if pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
        return pa.string()
    if pa.types.is_binary_view(kind):
        return pa.binary()
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        layout = pa.list_ if pa.types.is_list(kind) else pa.large_list
        return layout(kind.value_field.with_type(_plain(kind.value_type)))
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_plain(field.type)) for field in kind])
    return kind
