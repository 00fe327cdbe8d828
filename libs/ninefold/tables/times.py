"""The column that says when each row happened."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ninefold.tables.features import read_feature
from ninefold.tables.origin import Origin
from ninefold.tables.survey import ColumnType
from ninefold.tables.values.text import Column

_LATEST_SECOND = 1e11
"""In the year 5138. A number beyond it counts thousandths of a second, or millionths, or billionths."""


def read_times(column: Column, name: str, found: ColumnType, given: str | None, origin: Origin) -> Column:
    """Microseconds since 1970 in UTC, null where missing. `given` is the column's entry in `types`."""
    is_number = given == "number" or (given != "date" and found.name in ("integer", "number"))
    values = read_feature(column, name, found, "number" if is_number else "date", origin, trained=False)
    seconds = values.to_numpy(zero_copy_only=False)
    known = ~np.isnan(seconds)
    if is_number and known.any():  # by the median, since a far date may stand for "never"
        typical = np.median(np.abs(seconds[known]))
        seconds = seconds / next((unit for unit in (1, 1e3, 1e6) if typical < _LATEST_SECOND * unit), 1e9)
    micros = np.rint(np.where(known, seconds, 0).clip(-4e12, 4e12) * 1e6).astype(np.int64)
    return pc.if_else(known, micros, pa.scalar(None, pa.int64()))
