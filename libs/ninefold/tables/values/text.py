"""Any column as text, such that a value reads the same whether its file had types or not."""

import unicodedata
import uuid
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Column: TypeAlias = Any
"""An Arrow array, chunked or not. A function that takes a column returns one of the same sort."""


def has_text(kind: pa.DataType) -> bool:
    """Whether values of this type can be spelled as text. Lists, structures and bytes cannot."""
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


def decoded(column: Column) -> Column:
    """Returns a dictionary column as its values, and any other column as it is."""
    return column.cast(column.type.value_type) if pa.types.is_dictionary(column.type) else column


def spelled(column: Column) -> Column:
    """Leaves text as it is, and spells a whole number as its digits, and a date or a time as in ISO 8601."""
    column = decoded(column)
    kind = column.type
    if pa.types.is_floating(kind):
        return each_distinct(column if kind == pa.float64() else _widened(column), _float_text)
    if pa.types.is_decimal(kind):
        return _without_idle_zeros(each_distinct(column, lambda number: f"{number:f}"))
    if isinstance(kind, pa.UuidType):
        return each_distinct(column.cast(pa.binary(16)), lambda raw: str(uuid.UUID(bytes=raw)))
    if pa.types.is_timestamp(kind) and kind.tz:
        column = column.cast(pa.timestamp(kind.unit))  # The same instant, in UTC.
    text = column.cast(pa.string())
    return _without_idle_zeros(text) if pa.types.is_timestamp(kind) or pa.types.is_time(kind) else text


def normalised(column: Column) -> Column:
    """Spells the column as text with no space around it, in Unicode's composed form (NFC)."""
    text = pc.utf8_trim_whitespace(spelled(column))
    if pc.all(pc.string_is_ascii(text), min_count=0).as_py():
        return text
    # pyarrow's own utf8_normalize does not compose in every release.
    return each_distinct(text, lambda value: unicodedata.normalize("NFC", value))


def null_where(condition: Column, column: Column) -> Column:
    return pc.if_else(condition, pa.scalar(None, column.type), column)


def each_distinct(column: Column, spell: Callable[[Any], str]) -> Column:
    """Calls `spell` once for each value other than null."""
    distinct = pc.unique(column).drop_null()
    texts = pa.array([spell(value) for value in distinct.to_pylist()], pa.string())
    return pc.take(texts, pc.index_in(column, distinct))


def nested_values(column: Column) -> list[Any]:
    """Converts lists, structures and bytes to Python's own.

    Times in them become text, since Python's cannot hold all.
    """

    def with_text(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_map(kind):
            return pa.map_(with_text(kind.key_type), with_text(kind.item_type))
        if pa.types.is_struct(kind):
            return pa.struct([field.with_type(with_text(field.type)) for field in kind])
        if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
            return pa.large_list(with_text(kind.value_type))
        return pa.string() if pa.types.is_temporal(kind) and not pa.types.is_interval(kind) else kind

    values: list[Any] = column.cast(with_text(column.type)).to_pylist()
    return values


def characters(text: pa.Array) -> tuple[NDArray[np.uint8], NDArray[np.int32]]:
    """The bytes of all cells, and where each starts and the last ends. A cell that was made null keeps its bytes."""
    _, offsets, data = text.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(text) + 1, 4 * text.offset)
    return np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]], bounds - bounds[0] if bounds[0] else bounds


def _widened(column: Column) -> Column:
    """Widens floats by way of their shortest spelling, so that a narrow 0.1 stays 0.1."""
    return column.cast(pa.float32()).cast(pa.string()).cast(pa.float64())


def _float_text(number: float) -> str:
    return repr(number).removesuffix(".0")


def _without_idle_zeros(text: Column) -> Column:
    return pc.replace_substring_regex(text, r"(\.\d*[1-9])0+$|\.0+$", r"\1")
