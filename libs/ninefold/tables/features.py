"""Columns as a model sees them: a number is a float64 and a category is text, each null where it is missing."""

import pyarrow as pa
import pyarrow.compute as pc

from ninefold.errors import InputError
from ninefold.spec.table import Kind
from ninefold.tables.numbers import are_numbers, floats, is_numeric, not_numbers, numerals
from ninefold.tables.origin import Origin, on_rows
from ninefold.tables.text import cleaned, decoded, has_text, null_where

_MOSTLY = 0.95
_TICKS_A_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}


def infer_kind(column: pa.ChunkedArray) -> Kind:
    """Booleans, dates and dictionaries are categories. So is text with no value, since any later value fits that."""
    if pa.types.is_string(column.type):
        return "number" if are_numbers(numerals(column)) else "category"
    return "number" if is_numeric(column.type) or pa.types.is_duration(column.type) else "category"


def read_feature(table: pa.Table, name: str, kind: Kind, origin: Origin, *, trained: bool = False) -> pa.ChunkedArray:
    """`trained` says that a model chose the column and its kind, so that no option can change them."""
    column = decoded(table[name])
    if not has_text(column.type):
        advice = "Store it as it was in training" if trained else f"Leave it out with {origin.key('ignore')}"
        raise InputError(f"{origin.column(name)} holds {column.type}, which cannot be a feature. {advice}.")
    if kind == "category":
        return cleaned(column)
    if pa.types.is_duration(column.type):
        return pc.divide(floats(column.cast(pa.int64())), _TICKS_A_SECOND[column.type.unit])
    if not (is_numeric(column.type) or pa.types.is_boolean(column.type)):
        column = numerals(column)
        if (stray := not_numbers(column).to_numpy()).any():
            advice = ": the model reads it as numbers" if trained else f", or change {origin.key('types')}"
            raise InputError(
                f"{origin.column(name)} holds text that is not a number {on_rows(stray)}. "
                f"Correct or empty those cells{advice}."
            )
    numbers = floats(column)
    return null_where(pc.invert(pc.is_finite(numbers)), numbers)


def stray_text_warning(table: pa.Table, name: str, origin: Origin) -> str | None:
    """For a column inferred to be a category: a warning if only a few cells kept it from being a number."""
    if not pa.types.is_string(table[name].type):
        return None
    text = numerals(table[name])
    stray = not_numbers(text).to_numpy()
    if not 0 < stray.sum() <= (1 - _MOSTLY) * (len(text) - text.null_count):
        return None
    return (
        f"{origin.column(name)} is read as a category, because it holds text {on_rows(stray)}. "
        f"If it should be a number, correct or empty those cells; if not, say so with {origin.key('types')}."
    )
