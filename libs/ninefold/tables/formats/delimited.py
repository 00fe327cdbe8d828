"""CSV and its kin. Every cell is read as text, so that nothing is lost before its column's type is known.

pyarrow parses fast, but it counts no lines, its messages quote cells, and it lets a stray quotation mark swallow the
rows after it. So it gets only the blocks that are regular. Any other goes to the standard library's slower and stricter
parser, which either reads it or says on which line the fault is.
"""

import io
import itertools
import re
from collections.abc import Iterator
from contextlib import closing, suppress

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ninefold.errors import InputError
from ninefold.plurals import counted
from ninefold.tables import limits
from ninefold.tables.formats import dialect, layout
from ninefold.tables.formats.base import FileReading, Span
from ninefold.tables.formats.layout import Row
from ninefold.tables.formats.lines import Block, blocks, count_lines, line_spans
from ninefold.tables.readahead import with_results
from ninefold.tables.values.text import characters

_SAMPLE_BYTES = 256 * 1024
_FEWEST_SAMPLE_LINES = 10
_WATCHED_CELLS = 1000


class DelimitedFile:
    def __init__(self, reading: FileReading) -> None:
        self._reading = reading
        start = self._start()
        self._dialect = dialect.choose(start, reading)
        reading.settings |= {"separator": self._dialect.separator, "quote": self._dialect.quote}
        rows = dialect.first_rows(start, self._dialect, reading)
        if not rows:
            self._strictly(Block(1, start), ends=True)  # says why, if it is not for want of any text
        index = layout.require_header(rows, reading)
        header, below = rows[index], rows[index + 1 :]
        limits.check_columns(reading.file.name, len(header.cells))
        self._skipped = layout.rows_to_skip(header, below, reading)
        self._first_line = header.line + count_lines(",".join(header.cells).encode()) + 1
        below = below[self._skipped :]
        self._head = 2 * len(start) if below and not reading.options.skip_footer else reading.file.size
        """All that is skipped lies within so many bytes, whatever the encoding."""
        names = _names(header, below, numbered=b'\n"1"%b' % self._dialect.separator.encode() in start)
        self.schema = pa.schema([(name, pa.string()) for name in names])
        trailing = not names[-1].strip() and not all(row.cells[-1].strip() for row in below)
        self._named = len(names) - 1 if trailing else len(names)
        """The number of real columns. A further one comes from a separator at the rows' ends, and must stay empty."""

    def spans(self, size: int) -> list[Span]:
        """If a span ends inside a quoted cell, reading that span raises an error."""
        return line_spans(self._reading, size, self._head)

    def batches(self, span: Span | None = None) -> Iterator[pa.RecordBatch]:
        last = span is None or span[1] == self._reading.file.size
        return layout.data_rows(map(self._watched, self._parsed(span)), self._reading, to_the_end=last)

    def _watched(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Two stray quotes make one regular cell of the rows between them, which only its shape gives away."""
        separator, last = self._dialect.separator, batch.num_columns - 1
        for number, column in enumerate(batch.columns if last else ()):
            data, _ = characters(column)
            if data.size and data.min() <= ord("\n") and "quotes" not in self._reading.warnings:
                for cell in column.filter(pc.match_substring(column, "\n"))[:_WATCHED_CELLS].to_pylist():
                    counts = [line.count(separator) for line in cell.split("\n")]
                    if counts == [last - number, *[last] * (len(counts) - 2), number]:
                        self._reading.warnings["quotes"] = (
                            f"{self._reading.file.name} has a quoted cell whose lines each look like a whole row. "
                            f'If its quotation marks are only text, set {self._reading.origin.key("quote")} to "".'
                        )
        return batch

    def _start(self) -> bytes:
        text, wanted = b"", _FEWEST_SAMPLE_LINES + (self._reading.options.header_line or 0)
        with closing(blocks(self._reading, _SAMPLE_BYTES)) as stream:
            for block in stream:
                text += block.text
                if count_lines(text.strip()) >= wanted or len(text) > limits.LONGEST_CELL:
                    break
        return text

    def _parsed(self, span: Span | None) -> Iterator[pa.RecordBatch]:
        """A block may end inside a quoted cell. That record is held, to be parsed with the next block."""
        to_skip, held = 0 if span and span[0] else self._skipped, Block(0, b"")
        for more, alone in itertools.chain(with_results(self._if_regular, self._body(span)), [(None, None)]):
            if alone is not None and not (held.text or to_skip):
                yield from alone.to_batches()
                continue
            block = held if more is None else Block(held.line, held.text + more.text) if held.text else more
            end = 0 if to_skip else self._dialect.regular_until(block.text)
            if end and more and (table := self._fast(block.text[:end])) is not None:
                rest = block.text[end:]
                held = Block(block.line + count_lines(block.text[:end]) if rest else 0, rest)
                yield from table.to_batches()
            elif (rows := self._strictly(block, ends=more is None)) is None:
                held = block
            else:
                held, skipped = Block(0, b""), min(to_skip, len(rows))
                to_skip -= skipped
                self._reading.not_data += skipped
                if rows[skipped:]:
                    yield layout.batch_of([self._whole(row) for row in rows[skipped:]], self.schema)

    def _body(self, span: Span | None) -> Iterator[Block]:
        """Yields the text below the header and above the footer."""
        footer, tail = self._reading.options.skip_footer, b""
        for line, whole in blocks(self._reading, span=span):
            above = 0 if span and span[0] else max(self._first_line - line, 0)
            text = re.sub(rb"\A(?:[^\r\n]*+(?:\r\n?|\n|\Z)){%d}" % above, b"", whole, count=1) if above else whole
            start = line + above - count_lines(tail)
            if footer:
                lines = (tail + text).splitlines(keepends=True)
                cut = min([index for index, one in enumerate(lines) if one.strip()][-footer:], default=len(lines))
                text, tail = b"".join(lines[:cut]), b"".join(lines[cut:])
            yield Block(start, self._dialect.unescaped(text))
        self._reading.not_data += sum(bool(one.strip()) for one in tail.splitlines())

    def _if_regular(self, block: Block) -> pa.Table | None:
        """The result holds only if the block starts with a record, which is known once those before it are parsed."""
        return self._fast(block.text) if self._dialect.regular_until(block.text) == len(block.text) else None

    def _fast(self, text: bytes) -> pa.Table | None:
        """pyarrow gets the text as one block, so it need not look for the ends of records first."""
        numbers = [str(number) for number in range(len(self.schema))]
        quoted = bool(self._dialect.quote) and self._dialect.quote.encode() in text
        with suppress(pa.ArrowException):
            table = pyarrow.csv.read_csv(
                pa.py_buffer(text),
                pyarrow.csv.ReadOptions(column_names=numbers, block_size=len(text) + 1, use_threads=False),
                pyarrow.csv.ParseOptions(
                    delimiter=self._dialect.separator,
                    quote_char=quoted and self._dialect.quote,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=dict.fromkeys(numbers, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                    check_utf8=False,
                ),
            )
            if all(column.null_count == len(table) for column in table.columns[self._named :]):
                return pa.Table.from_arrays(table.columns, schema=self.schema)
        return None

    def _strictly(self, block: Block, *, ends: bool) -> list[Row] | None:
        """Returns None if the block ends inside quotes and the file goes on."""
        try:
            return list(self._dialect.rows(io.StringIO(block.text.decode(), newline=""), block.line))
        except dialect.Unparsed as fault:
            if fault.unfinished and not ends and len(block.text) <= limits.LONGEST_LINE:
                return None
            where, key = f"{self._reading.file.name}, line {fault.line},", self._reading.origin.key
            if fault.too_long:
                raise limits.cell_too_long(f"{where} has a quote that is never closed, or") from None
            raise InputError(
                f"{where} has a quoted cell that does not end properly. Close its quotes and double those inside it, "
                f"or set `escape`, `header_line` or {key('quote')}."
            ) from None

    def _whole(self, row: Row) -> list[str]:
        """A row may differ from the header only by a separator at its end, and only if the first rows all do."""
        if len(row.cells) == len(self.schema) and not any(map(str.strip, row.cells[self._named :])):
            return row.cells
        key = self._reading.origin.key
        if len(row.cells) > self._named:
            advice = f"Quote the cells that hold the separator, or set `header_line` or {key('separator')}"
        else:
            advice = f"Give every row all its cells, or if this is a footer, set {key('skip_footer')}"
        raise InputError(
            f"{self._reading.file.name}, line {row.line}, has {counted(len(row.cells), 'cell')} where "
            f"{'the header has' if self._named == len(self.schema) else 'other rows have'} "
            f"{len(self.schema):,}{' and end in a separator' if self._named < len(self.schema) else ''}. {advice}."
        )


def _names(header: Row, below: list[Row], *, numbered: bool) -> list[str]:
    """The header's cells, with one more or less if only it, or only the rows, end in a separator.

    R starts each row with its number in quotes, and gives those no cell in the header.
    """
    names = header.cells
    if numbered and all((len(row.cells), row.cells[0]) == (len(names) + 1, str(n)) for n, row in enumerate(below, 1)):
        return ["", *names]
    if below and all(len(row.cells) == len(names) + 1 and not row.cells[-1].strip() for row in below):
        return [*names, ""]
    if below and not names[-1].strip() and all(len(row.cells) == len(names) - 1 for row in below):
        return names[:-1]
    return names
