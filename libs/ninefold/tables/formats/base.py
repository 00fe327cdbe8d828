"""What every file format offers the reader."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Protocol

import pyarrow as pa

from ninefold.errors import InputError
from ninefold.spec.table import TableOptions
from ninefold.tables.files import DataFile
from ninefold.tables.origin import Origin

Span = tuple[int, int]
"""Where a stretch of a file starts and ends, in bytes or in groups of rows."""


class Empty(InputError):
    """A file has no header. Among others, it is passed over."""


@dataclass
class FileReading:
    """One file as it is being read: what the user has said of it, and what has been found."""

    file: DataFile
    options: TableOptions
    origin: Origin
    anchor: str | None
    """A name that the header should hold, which tells it from a title."""
    settings: dict[str, str | int] = field(default_factory=dict)
    """How it is read, whether given or guessed, by the keys of the options."""
    warnings: dict[str, str] = field(default_factory=dict)
    """By subject, so that the same is not said of each file of a folder."""
    not_data: int = 0
    """Rows below the header that are no part of the table, such as a total."""


class TableFile(Protocol):
    """Opening one finds its columns. Every fault of the file is an InputError that quotes no cell."""

    schema: pa.Schema
    """Its columns, as the file names them: a name may be empty or repeated."""

    def spans(self, size: int) -> list[Span]:
        """Divides the file into spans of about this many bytes, or into none if it can only be read whole."""

    def batches(self, span: Span | None = None) -> Iterator[pa.RecordBatch]:
        """All rows, in the file's order. A blank line is no row, and an empty cell is null.

        If every span is read without an error, their rows are those of the file. An error may be the fault of a cut
        in the wrong place, and its line is not the file's: only reading the whole file tells.
        """
