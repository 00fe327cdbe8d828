"""CSV, plain or compressed. Every cell is read as text, so that nothing is lost before its column's type is known.

pyarrow parses fast, but it counts no lines, its messages quote cells, and it lets a stray quotation mark swallow the
rows after it. So once it refuses a file, or finds a cell that spans lines, the slower and stricter parser of the
standard library takes over: that one either reads the rest or says on which line the fault is.
"""

import csv
import io
import re
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ninefold.errors import InputError
from ninefold.tables.origin import counted

BLOCK_BYTES = 4 << 20
LONGEST_CELL = 16_000_000

_CELLS_A_BATCH = 100_000
_UNDECODED = re.compile("[\0\udc80-\udcff]")


class DelimitedFile:
    typed = False

    def __init__(self, path: Path, compression: str | None) -> None:
        self._path = path
        self._compression = compression
        with closing(self._records()) as records:
            _, header = next(records, (0, []))
        if not header:
            raise InputError(f"{path.name} is empty. It needs a line of column names, and the rows below it.")
        self.schema = pa.schema([(name, pa.string()) for name in header])

    def batches(self) -> Iterator[pa.RecordBatch]:
        # Both parsers start at the top and give the header as a row. Each skips the rows that are already dealt with.
        done = 1
        with suppress(pa.ArrowException, OSError):
            for batch in _skipping(done, self._parse_fast()):
                if any(_spans_lines(column) for column in batch.columns):
                    break
                done += len(batch)
                yield batch
            else:
                return
        yield from _skipping(done, self._parse_strictly())

    def _open(self) -> pa.NativeFile:
        return pa.input_stream(str(self._path), compression=self._compression)

    def _parse_fast(self) -> Iterator[pa.RecordBatch]:
        names = [str(number) for number in range(len(self.schema))]
        with pyarrow.csv.open_csv(
            self._open(),
            pyarrow.csv.ReadOptions(column_names=names, block_size=BLOCK_BYTES, use_threads=False),
            pyarrow.csv.ParseOptions(newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        ) as reader:
            for batch in reader:
                yield pa.RecordBatch.from_arrays(batch.columns, schema=self.schema)

    def _parse_strictly(self) -> Iterator[pa.RecordBatch]:
        rows = (self._whole(line, cells) for line, cells in self._records())
        while some := list(islice(rows, 1 + _CELLS_A_BATCH // len(self.schema))):
            yield pa.RecordBatch.from_arrays(list(zip(*some, strict=True)), schema=self.schema)

    def _whole(self, line: int, cells: list[str]) -> list[str]:
        if len(cells) != len(self.schema):
            advice = "Give every row all its cells" if len(cells) < len(self.schema) else "Quote cells that hold commas"
            raise InputError(
                f"{self._path.name}, line {line}, has {counted(len(cells), 'cell')} where the header has "
                f"{len(self.schema):,}. {advice}."
            )
        return cells

    def _records(self) -> Generator[tuple[int, list[str]], None, None]:
        """Each record that is not blank, with the line on which it starts."""
        csv.field_size_limit(max(csv.field_size_limit(), LONGEST_CELL))
        line = 1
        try:
            with io.TextIOWrapper(self._open(), "utf-8-sig", "surrogateescape", newline="") as text:
                reader = csv.reader(self._decoded(text), strict=True)
                for cells in reader:
                    if any(map(str.strip, cells)):
                        yield line, cells
                    line = reader.line_num + 1
        except csv.Error:
            raise InputError(
                f"{self._path.name}, line {line}, has a quoted cell that does not end properly, or a cell of over "
                f'{LONGEST_CELL:,} characters. Close the quotes, and write a " inside them as "".'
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


def _skipping(count: int, batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The rows that are not blank, but for the first `count` of them."""
    for batch in map(_without_blank_rows, batches):
        if count < len(batch):
            yield batch.slice(count)
        count = max(0, count - len(batch))


def _without_blank_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    """A spreadsheet saves a blank row as separators alone."""
    blank = pa.scalar(True)
    for column in batch.columns:
        blank = pc.and_(blank, pc.equal(pc.utf8_trim_whitespace(column), ""))
        if not pc.any(blank).as_py():
            return batch
    return batch.filter(pc.invert(blank))


def _spans_lines(column: pa.StringArray) -> bool:
    text = np.frombuffer(column.buffers()[2] or b"", np.uint8)
    return bool(((text == ord("\n")) | (text == ord("\r"))).any())
