"""Dates and times as people write them, as seconds since 1970 in UTC. One without a zone is in UTC."""

import contextlib
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ninefold.spec.table import DateOrder
from ninefold.tables.values.text import Column

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NUMBERS = {name[:length]: number for number, name in enumerate(_MONTHS, 1) for length in (3, 4, 9)}
_NAME = "|".join(_MONTH_NUMBERS)
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_TIME = (
    r"(?:(?:t|,? +)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,6})\d*)?)?"
    r"[ \x{a0}\x{202f}]?(?P<half>am|pm)? ?(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<zone>\d\d):?(?P<offset>\d\d)?)?)?"
)
_CERTAIN = (
    r"(?P<year>\d{4})[-/.年](?P<month>\d\d?)[-/.月](?P<day>\d\d?)日?",
    rf"(?P<day>\d\d?)(?:st|nd|rd|th|\.)?[-/ ]?(?P<month>{_NAME})[.,]?[-/ ]?(?P<year>\d{{4}}|\d\d)",
    rf"(?P<month>{_NAME})\.?[-/ ](?P<day>\d\d?)(?:st|nd|rd|th)?,?[-/ ](?P<year>\d{{4}}|\d\d)",
)
_BY_ORDER = {
    "dmy": (
        r"(?P<day>\d\d?)[-/.](?P<month>\d\d?)[-/.](?P<year>\d{4})",
        r"(?P<day>\d\d?)/(?P<month>\d\d?)/(?P<year>\d\d)",
        r"(?P<day>\d\d)[-.](?P<month>\d\d)[-.](?P<year>\d\d)",
    ),
    "mdy": (
        r"(?P<month>\d\d?)[-/](?P<day>\d\d?)[-/](?P<year>\d{4})",
        r"(?P<month>\d\d?)/(?P<day>\d\d?)/(?P<year>\d\d)",
        r"(?P<month>\d\d)-(?P<day>\d\d)-(?P<year>\d\d)",
    ),
    "ymd": (r"(?P<year>\d\d)[-/.](?P<month>\d\d)[-/.](?P<day>\d\d)",),
}
_COMPACT = r"(?P<year>\d{4})(?P<month>\d\d)(?P<day>\d\d)"
_MICROS = 1_000_000


def resembles_one(text: str) -> bool:
    """A quick test that every date passes, and little else."""
    return bool(re.match(rf"{_WEEKDAY}(?:\d+[-/.年]\d+[-/.月]\d|(?:\d\d?\D{{0,3}})?(?:{_NAME}))", text.lower()))


def seconds(column: Column) -> Column:
    """Converts a column whose type is a date or a timestamp."""
    return pc.divide(column.cast(pa.timestamp("us"), safe=False).cast(pa.int64()).cast(pa.float64(), safe=False), 1e6)


def plain_seconds(text: Column) -> Column | None:
    """A fast path for text that is all in ISO 8601. It returns None for any other text."""
    for kind in pa.timestamp("us"), pa.timestamp("us", "UTC"):
        with contextlib.suppress(pa.ArrowInvalid):
            text[:16].cast(kind)  # a failing cast is slow, so let it fail early
            return seconds(text.cast(kind))
    return None


def parse(text: Column, order: DateOrder, *, compact: bool = False) -> Column:
    """Returns null for text that is no date. With `compact`, 20240131 is a date."""
    if (values := plain_seconds(text)) is not None:
        return values
    distinct = pc.unique(text).drop_null()
    lowered, found = pc.utf8_lower(distinct), np.full(len(distinct), np.nan)
    for pattern in (*_CERTAIN, *_BY_ORDER[order], *([_COMPACT] if compact else [])):
        if (unread := np.flatnonzero(np.isnan(found))).size:
            parts = pc.extract_regex(lowered.take(unread), f"^{_WEEKDAY}{pattern}{_TIME}$")
            if parts.null_count < len(parts):
                found[unread[parts.is_valid().to_numpy(zero_copy_only=False)]] = _from_parts(parts.drop_null())
    return pc.take(pa.array(found, from_pandas=True), pc.index_in(text, distinct))


def _from_parts(parts: pa.StructArray) -> NDArray[np.float64]:
    """Returns NaN where there is no such day or time."""

    def number(text: pa.Array) -> NDArray[np.int64]:
        values: NDArray[np.int64] = pc.ascii_lpad(text, 1, "0").cast(pa.int64()).to_numpy()
        return values

    def holds(field: str, value: str) -> NDArray[np.bool_]:
        equal: NDArray[np.bool_] = pc.equal(parts.field(field), value).to_numpy(zero_copy_only=False)
        return equal

    fields = "year", "day", "hour", "minute", "second", "zone", "offset"
    year, day, hour, minute, second, zone, offset = (number(parts.field(field)) for field in fields)
    named = pc.index_in(parts.field("month"), pa.array(_MONTH_NUMBERS.keys(), pa.string()))
    month = number(pc.coalesce(pa.array(map(str, _MONTH_NUMBERS.values())).take(named), parts.field("month")))
    short = pc.binary_length(parts.field("year")).to_numpy() == 2
    year = np.where(short, year + np.where(year < 69, 2000, 1900), year)  # as POSIX has it

    months = (12 * (year - 1970) + month - 1).astype("datetime64[M]")
    first, following = (start.astype("datetime64[D]").astype(np.int64) for start in (months, months + 1))
    real = (month >= 1) & (month <= 12) & (day >= 1) & (day <= following - first) & (minute < 60) & (second <= 60)
    real &= hour <= np.where(holds("half", ""), 23, 12)
    hour = np.where(holds("half", ""), hour, hour % 12 + 12 * holds("half", "pm"))
    minutes = 60 * (24 * (first + day - 1) + hour) + minute - np.where(holds("sign", "-"), -1, 1) * (60 * zone + offset)
    micros = _MICROS * (60 * minutes + second) + number(pc.ascii_rpad(parts.field("fraction"), 6, "0"))
    return np.where(real, micros / 1e6, np.nan)
