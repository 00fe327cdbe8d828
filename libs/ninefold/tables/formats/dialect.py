"""How a delimited file parts its cells. Each likely way is tried on the first lines, and the one that fits is kept."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ninefold.tables import limits
from ninefold.tables.formats.base import FileReading
from ninefold.tables.formats.layout import SAMPLE_ROWS, Row, find_header, holds_anchor

SEPARATORS = ",;\t|"


class Unparsed(Exception):
    def __init__(self, line: int, *, too_long: bool, unfinished: bool) -> None:
        self.line = line
        self.too_long = too_long
        self.unfinished = unfinished
        """Whether the text ended inside quotes."""


@dataclass(frozen=True)
class Dialect:
    separator: str
    quote: str
    """It is empty if no character quotes."""
    escape: str
    """It is empty if a quote inside quotes is doubled."""

    def unescaped(self, text: bytes) -> bytes:
        """Replaces escaped quotes with doubled ones. Other escapes stay, so that \\N is still a missing value."""
        if not self.escape:
            return text
        quote, escape = self.quote.encode(), self.escape.encode()
        pattern = re.escape(escape) + b"([" + re.escape(quote + escape) + b"])"
        return re.sub(pattern, lambda found: 2 * quote if found[1] == quote else escape, text)

    def rows(self, lines: Iterable[str], first: int) -> Iterator[Row]:
        """The lines start with number `first`. Raises `Unparsed` at a stray quote, or a cell that is too long."""
        csv.field_size_limit(limits.LONGEST_CELL)
        reader = csv.reader(
            lines,
            delimiter=self.separator,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            skipinitialspace=True,
            strict=True,
        )
        line = first
        try:
            for cells in reader:
                if any(map(str.strip, cells)):
                    yield Row(line, cells)
                line = first + reader.line_num
        except csv.Error as error:
            raise Unparsed(line, too_long="limit" in str(error), unfinished="end of data" in str(error)) from None

    def regular_until(self, text: bytes) -> int:
        """Returns the length of the whole records that every parser divides in the same way. 0 proves nothing."""
        quote, end = self.quote.encode(), len(text)
        if self.separator == " " or end > limits.LONGEST_CELL:
            return 0
        if not quote or quote not in text:
            return end
        data = np.frombuffer(text, np.uint8)
        quotes = np.flatnonzero(data == quote[0])
        while len(quotes) % 2:  # the text ends inside quotes
            end = text.rfind(b"\n", 0, quotes[-1]) + 1
            quotes = quotes[: np.searchsorted(quotes, end)]
        # Each pair of quotes has on its outer sides the edge of a cell, or another quote that doubles it.
        outside = data.take(quotes[::2] - 1, mode="clip"), data.take(quotes[1::2] + 1, mode="clip")
        edges = quote + self.separator.encode() + b"\r\n"
        return 0 if any(side.tobytes().translate(None, edges) for side in outside) else end


def first_rows(text: bytes, dialect: Dialect, reading: FileReading) -> list[Row]:
    """Returns the first rows, up to the first that cannot be parsed."""
    first = reading.options.header_line or 1
    lines = io.StringIO(dialect.unescaped(text).decode(), newline="")
    rows: list[Row] = []
    with contextlib.suppress(Unparsed):
        rows.extend(itertools.islice(dialect.rows(itertools.islice(lines, first - 1, None), first), SAMPLE_ROWS))
    return rows


def choose(text: bytes, reading: FileReading) -> Dialect:
    """`text` is the start of the file. Of ways to quote that fit equally, the more usual one wins."""
    options = reading.options
    declared = re.match(rb'"?sep=([\t -~])"?[\r\n]', text)
    given = options.separator or (declared and declared[1].decode())
    present = [separator for separator in SEPARATORS if separator.encode() in text]
    candidates = []
    for separator in [given] if given else dict.fromkeys([",", *present]):
        quotes = [quote for quote in "\"'" if _encloses_a_cell(text, quote, separator)]
        quotes += ['"', ""] if separator == "\t" else ['"']  # databases quote nothing
        for quote in dict.fromkeys(quotes) if options.quote is None else [options.quote]:
            escapes = ["", "\\"] if quote and f"\\{quote}".encode() in text else [""]
            escapes = escapes if options.escape is None else [options.escape if quote else ""]
            candidates += [Dialect(separator, quote, escape) for escape in escapes]
    return max(candidates, key=lambda dialect: _fit(text, dialect, reading)) if candidates[1:] else candidates[0]


def _encloses_a_cell(text: bytes, quote: str, separator: str) -> bool:
    edge = re.escape(separator) + r"\r\n"
    cell = rf"(?:^|[{edge}]) *{quote}[^{quote}]{{0,1000}}{quote}(?:$|[{edge}])"
    return quote.encode() in text and bool(re.search(cell.encode(), text))


def _fit(text: bytes, dialect: Dialect, reading: FileReading) -> tuple[bool, int, int, bool]:
    rows = first_rows(text, dialect, reading)
    if (index := find_header(rows, reading)) is None:
        return False, 0, 0, False
    width, anchored = len(rows[index].cells), holds_anchor(rows[index], reading)
    even = sum(len(row.cells) == width for row in rows[index:]) if anchored or width > 1 else 0
    return anchored, even, width, width > 1 and dialect.separator != ","  # a comma is more often just text
