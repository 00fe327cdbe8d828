"""Generated tables of Criteo's shape: 26 categories and 13 numbers, divided evenly between two parties."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

VALUES = [1460, 583, 10**7, 2 * 10**6, 305, 24, 12_517, 633, 3, 93_145, 5683, 8 * 10**6, 3194]
VALUES += [27, 14_992, 5 * 10**6, 10, 5652, 2173, 4, 7 * 10**6, 18, 15, 286_181, 105, 142_572]
"""About as many as each category has in the Display Advertising Challenge."""
NUMBERS = 13
_ROWS_AT_ONCE = 500_000


def _effect(values, column):
    """A fixed number for each value, with a variance of 1."""
    mixed = (values.astype(np.uint64) + np.uint64(1000 * column + 1)) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(31)) * np.uint64(0xBF58476D1CE4E5B9)
    return ((mixed >> np.uint64(11)) / 2.0**53 - 0.5) * 12**0.5


def _tables(first, rows, prefix):
    random, ids = np.random.default_rng(first), pa.array(np.arange(first, first + rows) + 10**17)
    parties, effects = [{"id": ids}, {"id": ids}], []
    for column, count in enumerate(VALUES):
        values = np.exp(random.random(rows) * np.log(count + 1)).astype(np.int64)  # Zipf's law
        parties[column % 2][f"c{column}"] = pc.binary_join_element_wise(prefix, pa.array(values).cast(pa.string()), "")
        effects.append(_effect(values, column))
    for column in range(NUMBERS):
        effects.append(values := random.normal(size=rows))
        parties[1 - column % 2][f"n{column}"] = pa.array(np.exp(2 + values).round(), mask=random.random(rows) < 0.2)
    log_odds = -1.3 + 0.2 * sum(effects) + 0.4 * (effects[5] * effects[8] + effects[16] * effects[27])
    parties[0]["y"] = random.logistic(size=rows) < log_odds
    return [pa.table(columns) for columns in parties]


def write_criteo(folder, rows, prefix=""):
    """Returns the lead's folder and the partner's. Without a `prefix`, the categories are read as numbers."""
    folders = folder / "lead", folder / "partner"
    for first in range(0, rows, _ROWS_AT_ONCE):
        for own, table in zip(folders, _tables(first, min(_ROWS_AT_ONCE, rows - first), prefix), strict=True):
            own.mkdir(parents=True, exist_ok=True)
            pq.write_table(table, own / f"{first:012}.parquet", row_group_size=100_000)
    return folders
