"""Any column as text, such that a value reads the same whether its file had types or not."""

import unicodedata
from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

_MISSING = pa.array(["", "null", "nan", "n/a", "na", "\\n", "#n/a", "<na>"])


def has_text(kind: pa.DataType) -> bool:
    """False for lists, structures and bytes."""
    if pa.types.is_dictionary(kind):
        return has_text(kind.value_type)
    return (
        pa.types.is_string(kind)
        or pa.types.is_large_string(kind)
        or pa.types.is_decimal(kind)
        or pa.types.is_null(kind)
        or pa.types.is_boolean(kind)
        or pa.types.is_integer(kind)
        or pa.types.is_floating(kind)
        or (pa.types.is_temporal(kind) and not pa.types.is_interval(kind))
        or isinstance(kind, pa.UuidType)
    )


def decoded(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """A dictionary column as its values; any other as it is."""
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def spelled(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Text as it is, a whole number as its digits, and a date or a time as in ISO 8601."""
    column = decoded(column)
    kind = column.type
    if pa.types.is_floating(kind):
        return each_distinct(column if kind == pa.float64() else _widened(column), _float_text)
    if pa.types.is_decimal(kind):
        return _without_idle_zeros(each_distinct(column, lambda number: f"{number:f}"))
    if isinstance(kind, pa.UuidType):
        return pa.chunked_array([[uuid and str(uuid) for uuid in column.to_pylist()]], pa.string())
    if pa.types.is_timestamp(kind) and kind.tz:
        column = column.cast(pa.timestamp(kind.unit))  # The same instant, in UTC.
    text = column.cast(pa.string())
    return _without_idle_zeros(text) if pa.types.is_timestamp(kind) or pa.types.is_time(kind) else text


def normalised(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Spelled, with no space around it, in Unicode's composed form (NFC)."""
    text = pc.utf8_trim_whitespace(spelled(column))
    if pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        return text
    # pyarrow's own utf8_normalize does not compose in every release.
    return each_distinct(text, lambda value: unicodedata.normalize("NFC", value))


def cleaned(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Normalised, and null wherever the cell is one of the usual ways to say that there is no value."""
    text = normalised(column)
    return null_where(pc.is_in(pc.ascii_lower(text), _MISSING), text)


def as_written(text: pa.ChunkedArray) -> pa.ChunkedArray:
    """Untouched, but null where the cell is empty."""
    return null_where(pc.equal(text, ""), text)


def null_where(condition: pa.ChunkedArray, column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.if_else(condition, pa.scalar(None, column.type), column)


def each_distinct(column: pa.ChunkedArray, spell: Callable[[Any], str]) -> pa.ChunkedArray:
    """Calls `spell` once for each value other than null."""
    distinct = pc.unique(column).drop_null()
    texts = pa.array([spell(value) for value in distinct.to_pylist()], pa.string())
    return pa.chunked_array([texts]).take(pc.index_in(column, distinct))


def _widened(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """By way of its shortest spelling, so that a narrow 0.1 stays 0.1."""
    return column.cast(pa.float32()).cast(pa.string()).cast(pa.float64())


def _float_text(number: float) -> str:
    return repr(number).removesuffix(".0")


def _without_idle_zeros(text: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.replace_substring_regex(text, r"(\.\d*[1-9])0+$|\.0+$", r"\1")
