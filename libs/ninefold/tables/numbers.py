"""Finds the numbers in a column of text. Every decision looks at the whole column."""

from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from ninefold.tables.text import as_written, cleaned, decoded, null_where

PLAIN_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"

_NUMBER = rf"^(?:{PLAIN_NUMBER}|[+-]?(?i:inf|infinity))$"
_MISSING_NUMBER = pa.array(["none", "?", "-", "."])
"""Beside the usual spellings. Among categories these may well be values."""
_EXACT_DIGITS = 15


def is_numeric(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def numerals(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The text of each cell that ought to hold a number, and null where it is missing."""
    text = cleaned(column)
    return null_where(pc.is_in(pc.ascii_lower(text), _MISSING_NUMBER), text)


def not_numbers(text: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.invert(pc.match_substring_regex(text, _NUMBER)).fill_null(False)


def are_numbers(text: pa.ChunkedArray) -> bool:
    """Whether `numerals` gave numbers and nothing else. Digits with a leading zero are codes, such as postcodes."""
    if text.null_count == len(text):
        return False
    return not pc.any(not_numbers(text)).as_py() and not _any_match(text, r"^[+-]?0\d+$")


def floats(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A numeric column, or the text of numbers, as the nearest float64 to the way that each is written."""
    column = decoded(column)
    if pa.types.is_float16(column.type):
        column = column.cast(pa.float32())
    if pa.types.is_decimal(column.type) or pa.types.is_float32(column.type):
        column = column.cast(pa.string())
    return column.cast(pa.float64(), safe=False)


def typed_exactly(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Text as int64 or float64 where that loses no digit, leading zero or plus sign; otherwise as it was written."""
    text = numerals(column)
    if are_numbers(text) and not _any_match(text, r"^\+"):
        if _any_match(text, r"[^-\d]"):
            if _fit_floats(text):
                return floats(text)
        else:
            try:
                return text.cast(pa.int64())
            except pa.ArrowInvalid:
                pass  # Too long for 64 bits.
    return as_written(column)


def _fit_floats(text: pa.ChunkedArray) -> bool:
    long = pc.or_(pc.greater(pc.binary_length(text), _EXACT_DIGITS), pc.match_substring_regex(text, r"[eE].?\d{3}"))
    doubtful = text.filter(long)
    doubtful = doubtful.filter(pc.not_equal(doubtful, floats(doubtful).cast(pa.string())))
    return all(_fits_float(numeral) for numeral in pc.unique(doubtful).to_pylist())


def _fits_float(numeral: str) -> bool:
    """Whether its float, written to as many digits, is the same number."""
    try:
        exact = Decimal(numeral)
    except ArithmeticError:
        return False
    return exact == Decimal(f"{float(numeral):.{len(exact.as_tuple().digits) - 1}e}")


def _any_match(text: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())
