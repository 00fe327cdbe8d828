"""The text of a cell that has a type of its own, in a column that has none: as in a workbook, or in JSON."""

import datetime
import re

import numpy as np
import pyarrow as pa

from ninefold.spec.table import Mark
from ninefold.tables.values.numbers import exact_below, floats
from ninefold.tables.values.text import each_distinct

_WHOLE = re.compile(r"(-?\d+)\.0+")
_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_KEPT_DIGITS = 15


def numeral_text(numeral: str, mark: Mark | None) -> str:
    """Spells a whole number as its digits, and any other so that its mark cannot pass for a thousands separator."""
    if "e" in numeral.lower() and (value := float(numeral)).is_integer() and abs(value) < 10**_KEPT_DIGITS:
        return str(int(value))
    if "." not in numeral:
        return numeral
    if whole := _WHOLE.fullmatch(numeral):
        return whole[1]
    return (numeral + "0" if _LIKE_THOUSANDS.fullmatch(numeral) else numeral).replace(".", mark or ".")


def floats_text(column: pa.Array, mark: Mark | None) -> pa.Array:
    """Spells a column of floats as text, so that it can join a column of another type."""
    limit = exact_below(column.type)
    return each_distinct(floats(column), lambda value: "NaN" if np.isnan(value) else cell_text(value, mark, limit))


def cell_text(value: object, mark: Mark | None, limit: float = 10**_KEPT_DIGITS) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    if isinstance(value, float) and abs(value) >= limit:
        return f"{value:.16e}".replace(".", mark or ".")  # it may have been rounded, so it must not pass for an ID
    return numeral_text(repr(value), mark) if isinstance(value, int | float) else str(value)
