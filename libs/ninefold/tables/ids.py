"""IDs as the text that is matched. Two parties must arrive at the same bytes, whatever files they hold."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ninefold.errors import InputError
from ninefold.tables.origin import Origin, on_rows
from ninefold.tables.text import decoded, has_text, normalised, null_where

_MISSING = pa.array(["", "NULL", "NaN", "N/A", "\\N"])


def read_ids(table: pa.Table, name: str, origin: Origin) -> pa.ChunkedArray:
    """Text, null where the row has no ID."""
    column = decoded(table[name])
    if not has_text(column.type):
        raise InputError(
            f"{origin.column(name)} holds {column.type}, which cannot be an ID. "
            f"Store it as text, or change {origin.key('id')}."
        )
    if pa.types.is_floating(column.type):
        values = column.to_numpy()
        rounded = np.abs(values) >= 2.0 ** (np.finfo(values.dtype).nmant + 1)
        if rounded.any():
            raise InputError(
                f"{origin.column(name)} holds IDs as floating-point numbers too long to keep all their digits, "
                f"{on_rows(rounded)}. Export the table again, with its IDs as text."
            )
        column = null_where(pc.is_nan(column), column)
    text = normalised(column)
    return null_where(pc.is_in(text, _MISSING), text)


def row_numbers(count: int) -> pa.ChunkedArray:
    """The IDs of a table that has none: 1, 2, 3 and so on."""
    return pa.chunked_array([np.arange(1, count + 1)]).cast(pa.string())
