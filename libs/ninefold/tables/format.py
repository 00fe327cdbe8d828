"""What every file format offers the reader."""

from collections.abc import Iterator
from typing import Protocol

import pyarrow as pa


class TableFile(Protocol):
    """Opening one reads only its header. Every fault of the file is an InputError that quotes no cell."""

    schema: pa.Schema
    """Its columns, as the file names them: a name may be empty or repeated."""

    typed: bool
    """False if the format knows only text, so that every column is a string and its type is left to infer."""

    def batches(self) -> Iterator[pa.RecordBatch]:
        """All rows, in the file's order. A blank line is no row."""
