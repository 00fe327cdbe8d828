"""CSV, plain or compressed. Every cell is read as text, so that nothing is lost before its column's type is known.

pyarrow does the parsing, but it counts no lines, its messages quote cells, and it lets a stray quotation mark swallow
the rows after it. So a file that it refuses, or in which a cell spans lines, is also walked by the slower parser of
the standard library, which finds the fault.
"""

import csv
import io
import re
from collections.abc import Generator, Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ninefold.errors import InputError
from ninefold.tables.origin import counted

BLOCK_BYTES = 4 << 20
"""How much is parsed at once, and so the longest row that is sure to be read."""

_UNDECODED = re.compile("[\0\udc80-\udcff]")


class DelimitedFile:
    typed = False

    def __init__(self, path: Path, compression: str | None) -> None:
        self._path = path
        self._compression = compression
        with closing(self._records()) as records:
            self._header_line, header = next(records, (0, []))
        if not header:
            raise InputError(f"{path.name} is empty. It needs a line of column names, and the rows below it.")
        self.schema = pa.schema([(name, pa.string()) for name in header])

    def batches(self) -> Iterator[pa.RecordBatch]:
        verified = False
        try:
            for batch in self._parse():
                if not verified and any(_spans_lines(column) for column in batch.columns):
                    self._verify()
                    verified = True
                yield batch
        except (pa.ArrowException, OSError):
            if self._verify():
                raise InputError(
                    f"{self._path.name} cannot be read as CSV. Check that no row is over {BLOCK_BYTES >> 20} MiB long."
                ) from None

    def _open(self) -> pa.NativeFile:
        return pa.input_stream(str(self._path), compression=self._compression)

    def _parse(self) -> Iterator[pa.RecordBatch]:
        # The header is parsed as a row and then dropped, since pyarrow's own skipping takes no account of quotes.
        names = [str(number) for number in range(len(self.schema))]
        reader = pyarrow.csv.open_csv(
            self._open(),
            pyarrow.csv.ReadOptions(
                column_names=names, skip_rows=self._header_line - 1, block_size=BLOCK_BYTES, use_threads=False
            ),
            pyarrow.csv.ParseOptions(newlines_in_values=True, invalid_row_handler=_skip_if_blank),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
        with reader:
            for number, batch in enumerate(reader):
                yield pa.RecordBatch.from_arrays(batch.slice(0 if number else 1).columns, schema=self.schema)

    def _verify(self) -> int:
        """Raises the file's first fault, or returns its number of rows."""
        rows = -1
        for line, cells in self._records():
            if len(cells) != len(self.schema):
                advice = "Give every row all its cells" if len(cells) < len(self.schema) else "Quote cells with commas"
                raise InputError(
                    f"{self._path.name}, line {line}, has {counted(len(cells), 'cell')} where the header has "
                    f"{len(self.schema):,}. {advice}."
                )
            rows += 1
        return rows

    def _records(self) -> Generator[tuple[int, list[str]], None, None]:
        """Each record that is not blank, with the line on which it starts."""
        csv.field_size_limit(max(csv.field_size_limit(), BLOCK_BYTES))
        line = 1
        try:
            with io.TextIOWrapper(self._open(), "utf-8-sig", "surrogateescape", newline="") as text:
                reader = csv.reader(self._decoded(text), strict=True)
                for cells in reader:
                    if len(cells) > 1 or "".join(cells).strip():
                        yield line, cells
                    line = reader.line_num + 1
        except csv.Error:
            raise InputError(
                f"{self._path.name}, line {line}, has a quoted cell that does not end properly, or a cell of over "
                f'{BLOCK_BYTES >> 20} MiB. Close the quotes, and write a " inside them as "".'
            ) from None
        except (pa.ArrowException, OSError):
            raise InputError(f"{self._path.name} is damaged or cut short. Copy or export it again.") from None

    def _decoded(self, lines: Iterator[str]) -> Iterator[str]:
        for number, line in enumerate(lines, 1):
            if _UNDECODED.search(line):
                raise InputError(
                    f"{self._path.name}, line {number}, is not UTF-8 text. Save the table as CSV in UTF-8, or Parquet."
                )
            yield line


def _skip_if_blank(row: pyarrow.csv.InvalidRow) -> str:
    return "error" if row.text.strip() else "skip"


def _spans_lines(column: pa.StringArray) -> bool:
    text = np.frombuffer(column.buffers()[2] or b"", np.uint8)
    return bool(((text == ord("\n")) | (text == ord("\r"))).any())
