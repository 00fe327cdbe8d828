"""The one way in for a user's table. Callers see named columns and a stream of batches, whatever the format."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from ninefold.errors import InputError
from ninefold.spec.table import Source
from ninefold.tables.columns import check_options
from ninefold.tables.delimited import DelimitedFile
from ninefold.tables.fingerprint import fingerprint, unchanged
from ninefold.tables.format import TableFile
from ninefold.tables.origin import Origin
from ninefold.tables.parquet import ParquetFile


class Reader:
    """Opening one reads only the header. A column without a name, such as a data frame's index, is left out."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._opened_as = fingerprint(path)
        with unchanged(path, self._opened_as):
            self._file = _open(Path(path))
        self._named = [number for number, name in enumerate(self._file.schema.names) if name.strip()]
        self.schema = pa.schema([self._file.schema.field(number) for number in self._named])
        self.columns: list[str] = self.schema.names
        self.typed = self._file.typed
        if not self.columns:
            raise InputError(f"{Path(path).name} names no column. Give its columns names.")
        for name, count in Counter(self.columns).items():
            if count > 1:
                raise InputError(f'{Path(path).name} has {count} columns named "{name}". Give each its own name.')

    def batches(self) -> Iterator[pa.RecordBatch]:
        """All rows, in the file's order. Ends with an InputError if the file has changed since it was opened."""
        with unchanged(self._path, self._opened_as):
            for batch in self._file.batches():
                yield batch.select(self._named)

    def read(self) -> pa.Table:
        return pa.Table.from_batches(self.batches(), self.schema)


def check(source: Source, party: str | None = None) -> list[str]:
    """The table's column names, once its header shows every column that the options name."""
    columns = Reader(source.path).columns
    check_options(columns, source.options, Origin.of(source, party))
    return columns


def _open(path: Path) -> TableFile:
    """The first bytes tell the format, since a file's name often does not."""
    if not path.is_file():
        raise InputError(f"{path} is not a file. Name one CSV or Parquet file.")
    try:
        with path.open("rb") as file:
            start = file.read(5)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    if start.startswith(b"PAR1") and not start[4:].decode("latin-1").isprintable():
        return ParquetFile(path)
    return DelimitedFile(path, "gzip" if start.startswith(b"\x1f\x8b") else None)
