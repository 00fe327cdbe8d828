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
            self.schema = pa.schema([_column(field) for field in file.schema_arrow])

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


def _column(field: pa.Field) -> pa.Field:
    """A data frame's unnamed index has no name here either, as in CSV."""
    return pa.field("" if field.name == _PANDAS_INDEX else field.name, _plain(field.type))


def _plain(kind: pa.DataType) -> pa.DataType:
    """One layout for text. Views go, inside lists and structures too, since pyarrow cannot reorder them."""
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
