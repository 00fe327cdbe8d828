"""For each type that a column of text might have, whether all its cells so far allow it. Each takes constant memory."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ninefold.spec.table import DateOrder, Mark
from ninefold.tables.values import booleans, dates, numbers
from ninefold.tables.values.text import characters

_GLANCE = 32
_SAFE_DIGITS = 15


class BooleanTally:
    def __init__(self) -> None:
        self.possible = True
        self.spellings: set[str] = set()

    def add(self, text: pa.Array) -> None:
        for cells in text[:_GLANCE], text:
            if self.possible:
                distinct = pc.unique(cells).drop_null()[:100]
                self.spellings.update(pc.utf8_lower(distinct).to_pylist())
                self.possible = booleans.are_booleans(self.spellings)


class DateTally:
    def __init__(self, given: DateOrder | None) -> None:
        self.orders: list[DateOrder] = [given] if given else ["dmy", "mdy"]
        self.order_matters = False

    def add(self, text: pa.Array) -> None:
        for cells in text[:_GLANCE], text:
            if self.orders and cells.null_count < len(cells) and dates.plain_seconds(cells) is None:
                read = {order: dates.parse(cells, order) for order in self.orders}
                self.orders = [order for order, values in read.items() if values.null_count == cells.null_count]
                self.order_matters |= len(self.orders) > 1 and not read["dmy"].equals(read["mdy"])


class NumberTally:
    def __init__(self, given: Mark | None) -> None:
        self.strays: dict[Mark, int] = dict.fromkeys([given] if given else numbers.MARKS, 0)
        """For each decimal mark that is still worth trying, the cells that it does not read."""
        self.first_stray: dict[Mark, int] = {}
        self.values = 0
        self.mark_matters = False
        self.has_commas = False
        self.fractional: set[Mark] = set()
        """The marks under which some number is not written as a whole one."""
        self.padded = False
        """Some digits start with a zero, as codes do."""
        self.exact = True
        """Nothing that a person might want back is lost by keeping only the values."""
        self.currencies: set[str] = set()
        self._has_long_integers = False

    @property
    def marks(self) -> list[Mark]:
        return [mark for mark, count in self.strays.items() if not count]

    def lossless(self, mark: Mark) -> bool:
        return self.exact and not self.currencies and not (mark in self.fractional and self._has_long_integers)

    def add_plain(self, text: pa.Array) -> bool:
        """The quick way, for cells as a program writes them. If there are others, returns False and counts nothing."""
        data, _ = characters(text)
        digits = data.size and data.min() >= ord("0") and data.max() <= ord("9")
        if not (digits and pc.min(pc.binary_length(text)).as_py()):
            if "." not in self.strays or (values := numbers.plain_floats(text)) is None:
                return False
            if data.max() > ord("9") and pc.any(pc.is_nan(values)).as_py():
                return False
            if "," in self.strays and (data == ord(".")).any():
                if numbers.plainly(text[:_GLANCE], ",").null_count == text[:_GLANCE].null_count:
                    return False
                del self.strays[","]
        self.values += len(text) - text.null_count
        self._describe(text, self.marks)
        return True

    def add(self, text: pa.Array, row: int) -> None:
        """`text` is cleaned, and its first cell is on this row."""
        present, readings = len(text) - text.null_count, {}
        for mark in list(self.strays):
            if not self.values and numbers.plainly(text.drop_null()[:_GLANCE], mark).null_count >= _GLANCE:
                del self.strays[mark]
                continue
            readings[mark] = plain = numbers.plainly(text, mark)
            if strays := plain.null_count - text.null_count:
                self.strays[mark] += strays
                stray = pc.and_(plain.is_null(), text.is_valid())
                self.first_stray.setdefault(mark, row + pc.index(stray, True).as_py())
        self.values += present
        fewest = min(self.strays.values(), default=0)
        hopeless = self.values >= _GLANCE and 2 * fewest > self.values
        self.strays = {mark: count for mark, count in self.strays.items() if not hopeless and (count == 0 or fewest)}
        if marks := self.marks:
            self.mark_matters |= len(marks) > 1 and not readings["."].equals(readings[","])
            self.has_commas |= bool(pc.any(pc.match_substring(text, ",")).as_py())
            signs = pc.extract_regex(text, f"(?P<sign>{numbers.CURRENCY})").drop_null()
            self.currencies.update(pc.unique(signs.field("sign")).to_pylist())
            for mark in marks:
                self._describe(readings[mark].drop_null(), [mark])

    def _describe(self, plain: pa.Array, marks: list[Mark]) -> None:
        data, bounds = characters(plain)
        if not data.size or not marks:
            return
        starts, lengths, has_letters = bounds[:-1], np.diff(bounds), data.max() > ord("9")
        whole = not has_letters and not (data == ord(".")).any()
        if not whole:
            self.fractional.update(marks)
        first = data.take(starts, mode="clip")
        self.exact &= not (first == ord("+")).any()
        if not self.padded:
            second = data.take(starts[(first == ord("0")) & (lengths > 1)] + 1)
            self.padded = bool(((second >= ord("0")) & (second <= ord("9"))).any()) and _any_match(plain, r"^0\d+$")
        if self.exact and (has_letters or lengths.max() > _SAFE_DIGITS):
            self.exact = self._keeps_digits(plain, lengths, whole=whole)

    def _keeps_digits(self, plain: pa.Array, lengths: NDArray[np.int32], *, whole: bool) -> bool:
        """Whether int64 or float64 does. Some programs print a float with 19 digits, so that many may go."""
        if whole:
            self._has_long_integers = True
            try:
                plain.filter(lengths > 18).cast(pa.int64())
            except pa.ArrowInvalid:
                return False
            return True
        return not _any_match(plain, r"^-?\d{16,}$|[1-9](?:\.?\d){19}|[eE][+-]?[3-9]\d\d")


def _any_match(text: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())
