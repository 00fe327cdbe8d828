"""Finds the values of a column that are common enough to be learned, in bounded memory."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

MOST_VALUES = 500_000
_MOST_COUNTED = 2 * MOST_VALUES
_PEOPLE_A_SHARED_ROW, _MOST_SHARED_ROWS = 20, 1 << 22

_NONE = pa.table({"value": pa.array([], pa.string()), "count": pa.array([], pa.int64())})


def count_people(chunks: Iterable[tuple[pa.ChunkedArray, NDArray[np.uint64]]]) -> pa.Table:
    """The `count` of people who have each `value`. A value that names one person could learn a label by heart.

    It is exact up to a million distinct values. Beyond, the rarest are forgotten as it goes.
    """
    counts, pending = _NONE, list[pa.Table]()
    for table in _whole_people(chunks):
        found = table.group_by("value", use_threads=False).aggregate([("person", "count_distinct")])
        pending.append(pa.table({"value": found["value"], "count": found["person_count_distinct"]}))
        if sum(map(len, pending)) > max(len(counts), _MOST_COUNTED // 4):
            counts, pending = added(counts, *pending), []
            if len(counts) > _MOST_COUNTED:
                counts = counts.take(np.argsort(-counts["count"].to_numpy(), kind="stable")[:_MOST_COUNTED])
    return added(counts, *pending)


def _whole_people(chunks: Iterable[tuple[pa.ChunkedArray, NDArray[np.uint64]]]) -> Iterator[pa.Table]:
    """The rows of a chunk's last person wait for the next chunk, which may have more rows of that person."""
    held: list[pa.Table] = []
    for values, people in chunks:
        table = pa.concat_tables([*held, pa.table({"value": values, "person": people}).drop_null()])
        if len(table):
            last = pc.equal(table["person"], table["person"][-1])
            held = [table.filter(last)]
            yield table.filter(pc.invert(last))
    yield from held


def added(*counts: pa.Table) -> pa.Table:
    sums = pa.concat_tables(counts).group_by("value", use_threads=False).aggregate([("count", "sum")])
    return pa.table({"value": sums["value"], "count": sums["count_sum"]})


def common_values(counts: pa.Table, people: int) -> tuple[pa.Array, int]:
    """Returns the common values, the commonest first, and how many table rows all others share by a hash.

    They share one, unless there are more common values than get a row of their own.
    """
    counts = counts.filter(pc.greater_equal(counts["count"], min(max(people // 200, 2), 10)))
    counts = counts.sort_by([("count", "descending"), ("value", "ascending")])
    beyond = int(counts["count"][MOST_VALUES:].to_numpy().sum())
    shared = min(max(beyond // _PEOPLE_A_SHARED_ROW, 1), _MOST_SHARED_ROWS)
    return counts["value"][:MOST_VALUES].combine_chunks(), shared
