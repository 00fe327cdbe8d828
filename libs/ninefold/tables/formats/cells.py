"""The text of a cell that has a type of its own, in a column that has none: as in a workbook, or in JSON."""

import datetime
import re

from ninefold.spec.table import Mark

_WHOLE = re.compile(r"(-?\d+)\.0+")
_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_KEPT_DIGITS = 15


def numeral_text(numeral: str, mark: Mark | None) -> str:
    """A whole number is its digits, and no other can be taken for one with a thousands separator."""
    if "." not in numeral:
        return numeral
    if whole := _WHOLE.fullmatch(numeral):
        return whole[1]
    return (numeral + "0" if _LIKE_THOUSANDS.fullmatch(numeral) else numeral).replace(".", mark or ".")


def cell_text(value: object, mark: Mark | None) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    if isinstance(value, float) and abs(value) >= 10**_KEPT_DIGITS:
        return f"{value:.16e}".replace(".", mark or ".")  # a spreadsheet has rounded it, so it must not pass for an ID
    return numeral_text(repr(value), mark) if isinstance(value, int | float) else str(value)
