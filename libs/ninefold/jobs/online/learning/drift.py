"""How far the latest events' columns are from those of the first: the population stability index of each."""

from collections import deque

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ninefold.evaluation.drift import stability_index
from ninefold.jobs.online.learning.kernel import Array
from ninefold.tables.snapshot import FEATURE

_LATEST_EVENTS, _FEWEST_EVENTS = 2048, 200
_BINS, _LEAST_SHARE = 10, 0.01


class Drift:
    """Watches the number and category columns. It shapes no weight, so no checkpoint holds it."""

    def __init__(self, first: pa.Table) -> None:
        first = first.slice(0, _LATEST_EVENTS)
        self._bins: dict[str, Array | pa.Array] = {}
        for name in (name for name in first.column_names if name.startswith(FEATURE)):
            if pa.types.is_floating(first[name].type):
                values = np.sort(first[name].drop_null().to_numpy())
                self._bins[name] = np.unique(values[np.arange(1, _BINS) * len(values) // _BINS] if len(values) else [])
            elif pa.types.is_string(first[name].type):
                values, counts = pc.value_counts(first[name].drop_null()).flatten()
                self._bins[name] = values.filter(counts.to_numpy() >= max(_LEAST_SHARE * len(first), 2))
        self._first = {name: self._shares(name, first[name]) for name in self._bins}
        self._latest: deque[pa.Table] = deque()
        self._held = 0

    def watch(self, events: pa.Table) -> None:
        self._latest.append(events.select(list(self._bins)))
        self._held += len(events)
        while self._held - len(self._latest[0]) >= _LATEST_EVENTS:
            self._held -= len(self._latest.popleft())

    def figures(self) -> dict[str, float | str | None]:
        if self._held < _FEWEST_EVENTS or not self._bins:
            return {"drift": None, "drift_column": None}
        latest, indices = pa.concat_tables(self._latest)[-_LATEST_EVENTS:], {}
        for name, before in self._first.items():
            indices[name.removeprefix(FEATURE)] = stability_index(before, self._shares(name, latest[name]))
        column = max(indices, key=indices.__getitem__)
        return {"drift": round(indices[column], 4), "drift_column": column}

    def _shares(self, name: str, column: pa.ChunkedArray) -> Array:
        bins, present = self._bins[name], column.drop_null()
        if isinstance(bins, np.ndarray):
            places, count = bins.searchsorted(values := present.to_numpy()), 2 * len(bins) + 1
            places += bins.searchsorted(values, "right")  # a value that many rows have is a bin by itself
        else:
            places, count = pc.index_in(present, bins).fill_null(len(bins)).to_numpy(), len(bins) + 1
        counts = np.append(np.bincount(places, minlength=count), column.null_count)
        return np.asarray(counts / len(column))
