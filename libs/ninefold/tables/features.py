"""Columns as a model sees them: a category is text, and any other kind a float64, each null where it is missing."""

import pyarrow as pa
import pyarrow.compute as pc

from ninefold.errors import InputError
from ninefold.spec.table import Kind
from ninefold.tables.origin import Origin
from ninefold.tables.survey import ColumnType
from ninefold.tables.values import booleans, dates, numbers
from ninefold.tables.values.missing import cleaned
from ninefold.tables.values.text import Column, decoded, null_where

_KINDS: dict[str, Kind] = {"integer": "number", "number": "number", "boolean": "boolean", "date": "date"}
_TICKS_A_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}


def kind_of(found: ColumnType) -> Kind:
    """A column with no value is a category, since any later value fits that."""
    return _KINDS.get(found.name, "category")


def values(column: Column, found: ColumnType, kind: Kind) -> Column:
    """Null also where a cell is not of this kind."""
    column = decoded(column)
    if kind == "category":
        return pc.replace_substring_regex(cleaned(column, found.missing), r"^(-?\d+)\.0+$", r"\1")
    if found.missing and column.type != pa.string():
        column = null_where(cleaned(column, found.missing).is_null(), column)
    if kind == "date":
        if found.name == "date" and column.type != pa.string():
            return dates.seconds(column)
        return dates.parse(cleaned(column, found.missing), found.date_order, compact=True)
    if kind == "boolean" or found.name == "boolean":
        return booleans.parse(cleaned(column, found.missing))
    if pa.types.is_duration(column.type):
        return pc.divide(numbers.floats(column.cast(pa.int64())), _TICKS_A_SECOND[column.type.unit])
    if numbers.is_numeric(column.type):
        return numbers.floats(column)
    quick = column.type == pa.string() and found.missing is None and found.decimal == "."
    if quick and (plain := numbers.plain_floats(column)) is not None:
        return plain
    return numbers.parse(cleaned(column, found.missing), found.decimal)


def read_feature(column: Column, name: str, found: ColumnType, kind: Kind, origin: Origin, *, trained: bool) -> Column:
    """`trained` says that a model chose the column and its kind, so that no option can change them.

    A third value among booleans is then a new category, and is read as missing.
    """
    if found.name == "nested":
        advice = "Store it as it was in training" if trained else f"Leave it out with {origin.key('ignore')}"
        raise InputError(f"{origin.column(name)} holds {column.type}, which cannot be a feature. {advice}.")
    if found.doubt and kind != "category":
        raise InputError(found.doubt)
    feature = values(column, found, kind)
    if kind == "category":
        return feature
    if kind_of(found) != kind and not (trained and kind == "boolean"):
        stray = pc.and_(feature.is_null(), cleaned(column, found.missing).is_valid()).to_numpy(zero_copy_only=False)
        if stray.any():
            advice = f": the model reads it as {kind}s" if trained else f", or change {origin.key('types')}"
            raise InputError(
                f"{origin.column(name)} holds what is not a {kind} {origin.on_rows(stray)}. "
                f"Correct or empty those cells{advice}."
            )
    return null_where(pc.invert(pc.is_finite(feature)), feature)
