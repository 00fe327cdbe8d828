"""Parquet. Columns keep their types."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from ninefold.errors import InputError

_PANDAS_INDEX = "__index_level_0__"


class ParquetFile:
    typed = True

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._open() as file:
            self.schema = pa.schema([_plain(field) for field in file.schema_arrow])

    def batches(self) -> Iterator[pa.RecordBatch]:
        with self._open() as file:
            for batch in file.iter_batches(use_threads=False):
                batch.validate(full=True)  # Parquet's reader does not check that text is UTF-8.
                yield pa.RecordBatch.from_arrays(batch.columns, schema=self.schema)

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        try:
            with pq.ParquetFile(self._path) as file:
                yield file
        except (pa.ArrowException, OSError, UnicodeDecodeError):
            raise InputError(f"{self._path.name} is damaged or cut short. Copy or export it again.") from None


def _plain(field: pa.Field) -> pa.Field:
    """One layout for each of text and bytes; and pandas' unnamed index is unnamed, as it is in CSV."""
    layouts = {pa.large_string(): pa.string(), pa.string_view(): pa.string(), pa.binary_view(): pa.binary()}
    plain = next((layout for other, layout in layouts.items() if field.type == other), field.type)
    return pa.field("" if field.name == _PANDAS_INDEX else field.name, plain)
