"""A column of text as a result holds it: with a type only where that loses nothing."""

import pyarrow as pa
import pyarrow.compute as pc

from ninefold.tables.column_type import ColumnType
from ninefold.tables.features import kind_of, values
from ninefold.tables.values.missing import cleaned
from ninefold.tables.values.numbers import plainly
from ninefold.tables.values.text import Column, normalised, null_where


def typed(text: Column, found: ColumnType) -> Column:
    if not found.lossless or found.name not in ("integer", "number", "boolean"):
        return as_written(text)
    if found.name == "integer":
        try:
            return (text if found.missing is None else cleaned(text, found.missing)).cast(pa.int64())
        except pa.ArrowInvalid:
            return plainly(cleaned(text, found.missing), found.decimal).cast(pa.int64())
    read = values(text, found, kind_of(found))
    return read.cast(pa.bool_()) if found.name == "boolean" else null_where(pc.is_nan(read), read)


def as_written(text: Column) -> Column:
    """Returns the text as written, without the spaces around it.

    Only an empty cell is null, since NA may be Namibia.
    """
    text = normalised(text)
    return null_where(pc.equal(text, ""), text)
