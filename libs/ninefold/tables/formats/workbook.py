"""One sheet of an Excel workbook. A formula gives the value that was saved with it; none is run."""

import itertools
import re
import zipfile
import zlib
from collections.abc import Iterator
from typing import BinaryIO

import pyarrow as pa

from ninefold.errors import InputError
from ninefold.spec.column_names import fold
from ninefold.tables import limits
from ninefold.tables.formats import layout
from ninefold.tables.formats.base import FileReading, Span
from ninefold.tables.formats.cells import cell_text
from ninefold.tables.formats.layout import Row

_CELLS_A_BATCH = 200_000
_FILLED_CELL = re.compile(rb'[<:]c [^>]*?\br="([A-Z]+)(\d{1,12})"[^>/]*>')


class WorkbookFile:
    """Holds the sheet in memory. Excel's own limit of about a million rows keeps that small."""

    def __init__(self, reading: FileReading) -> None:
        import python_calamine as calamine

        self._reading = reading
        name, chosen = reading.file.name, reading.options.sheet
        try:
            with reading.file.open() as file:
                _check_size(file, reading)
                file.seek(0)
                book = calamine.CalamineWorkbook.from_filelike(file)
            titles = [
                sheet.name
                for sheet in book.sheets_metadata
                if sheet.typ == calamine.SheetTypeEnum.WorkSheet
                and (fold(sheet.name) == fold(chosen) if chosen else sheet.visible == calamine.SheetVisibleEnum.Visible)
            ]
            sheets = {title: book.get_sheet_by_name(title, load_merged_cells=False) for title in titles}
            self._sheets = {title: sheet for title, sheet in sheets.items() if sheet.height}
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, calamine.CalamineError):
            raise InputError(
                f"{name} is damaged, or a zip file that is no workbook. Unpack it, or save it again."
            ) from None
        if chosen and not titles:
            raise InputError(
                f'{name} has no sheet "{chosen}". Its sheets are: {", ".join(book.sheet_names)}. '
                f"Correct {reading.origin.key('sheet')}."
            )
        self._title = self._choose()
        rows = self._first_rows(self._title) if self._title else []
        index = layout.require_header(rows, reading)
        self._sheets = {self._title: self._sheets[self._title]}
        self._above = index + 1
        self._skipped = layout.rows_to_skip(rows[index], rows[index + 1 :], reading)
        self.schema = pa.schema([(cell, pa.string()) for cell in rows[index].cells])

    def spans(self, size: int) -> list[Span]:
        return []

    def batches(self, span: Span | None = None) -> Iterator[pa.RecordBatch]:
        return layout.data_rows(self._body(), self._reading)

    def _body(self) -> Iterator[pa.RecordBatch]:
        start, stop = self._above + self._skipped, None
        self._reading.not_data += self._skipped
        if footer := self._reading.options.skip_footer:
            count = sum(1 for _ in self._rows(self._title))
            stop = max(count - footer, start)
            self._reading.not_data += count - stop
        rows = (row.cells for row in itertools.islice(self._rows(self._title), start, stop))
        while some := list(itertools.islice(rows, 1 + _CELLS_A_BATCH // len(self.schema))):
            yield layout.batch_of(some, self.schema)

    def _choose(self) -> str:
        """The first sheet that has the column which the job relies on, or else the first that is not empty."""
        reading = self._reading

        def width(title: str) -> int:
            rows = self._first_rows(title)
            index = layout.find_header(rows, reading)
            return len(rows[index].cells) if index is not None and layout.holds_anchor(rows[index], reading) else 0

        anchored = sorted(filter(width, self._sheets), key=lambda title: width(title) <= 2)  # those may be a glossary
        title, *others = anchored or list(self._sheets) or [""]
        reading.settings["sheet"] = title
        if others:
            reading.warnings["sheet"] = (
                f'Only the sheet "{title}" of {reading.file.name} was read, and not {", ".join(others)}. '
                f"To choose, set {reading.origin.key('sheet')}."
            )
        return title

    def _first_rows(self, title: str) -> list[Row]:
        return list(itertools.islice(self._rows(title), layout.SAMPLE_ROWS + (self._reading.options.header_line or 0)))

    def _rows(self, title: str) -> Iterator[Row]:
        mark = self._reading.options.decimal
        for number, values in enumerate(self._sheets[title].iter_rows(), 1):
            cells = [cell_text(value, mark) for value in values]
            if any(map(str.strip, cells)):
                yield Row(number, cells)


def _check_size(file: BinaryIO, reading: FileReading) -> None:
    """Refuses a workbook before it is loaded, since loading takes memory for every cell up to the furthest value."""
    name = reading.file.name
    with zipfile.ZipFile(file) as archive:
        unpacked = sum(member.file_size for member in archive.infolist())  # reading a member checks its claim
        limits.check_expansion(name, reading.file.size, unpacked)
        if unpacked > limits.MOST_WORKBOOK_BYTES:
            most = limits.MOST_WORKBOOK_BYTES >> 30
            raise InputError(f"{name} decompresses to over {most} GiB, which is the limit. Save the table as CSV.")
        for member in archive.infolist():
            height, width, seam = 0, 0, b""
            with archive.open(member) as content:
                while chunk := content.read(1 << 20):
                    if cells := _FILLED_CELL.findall(seam + chunk):
                        columns, rows = map(set, zip(*cells, strict=True))
                        height, width = max(height, *map(int, rows)), max(width, *map(_column_number, columns))
                    seam = chunk[-200:]
                    if height * width > limits.MOST_SHEET_CELLS:
                        raise InputError(
                            f"{name} has a sheet of over {limits.MOST_SHEET_CELLS:,} cells, which is the limit. "
                            "Clear the stray cells far from the table, or save it as CSV."
                        )


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**power for power, letter in enumerate(reversed(letters[:8])))
