"""The lead's rows as interactions. The matcher has put those of one person together, from the first to the last."""

from collections import Counter
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ninefold.evaluation.sampling import Roles, Rows, uniform
from ninefold.nn import encoded_rows
from ninefold.nn.encoder import Encoder, Records
from ninefold.spec.table import Kind
from ninefold.tables.snapshot import FEATURE, TRAIN, SnapshotFile

NO_ITEM = -1
HISTORY = 64
"""The user's tower sees this many of a person's latest items."""

_SAMPLE_ROWS = 20_000
_MOST_ODD = 0.2
"""The highest share of an item's cells that may differ from its usual one, relative to chance."""


@dataclass(frozen=True)
class Interactions:
    catalogue: pa.Array
    items: NDArray[np.int32]
    """Each row's index in the catalogue, or NO_ITEM."""
    starts: Rows
    """The first row of each person, and after them the number of rows."""
    timed: bool
    """Whether a person's rows are in the order of time, and not in a random one."""

    @classmethod
    def of(cls, snapshot: SnapshotFile, catalogue: pa.Array | None = None) -> Self:
        """By default the catalogue is all items of these rows."""
        known = pa.array([], pa.string()) if catalogue is None else catalogue
        items, starts, last = np.full(snapshot.rows, NO_ITEM, np.int32), list[Rows](), None
        for span, table in snapshot.tables(["people", "items"], 0, snapshot.rows):
            people = table["people"].to_numpy()
            starts.append(span.start + np.flatnonzero(np.append(people[0] != last, people[1:] != people[:-1])))
            last = people[-1]
            if "items" in table.column_names:
                if catalogue is None:
                    known = pc.unique(pa.chunked_array([known, *table["items"].drop_null().chunks]))
                items[span] = pc.index_in(table["items"], known).fill_null(NO_ITEM)
        bounds = np.union1d(np.concatenate([*starts, [snapshot.rows]]), [snapshot.matched])
        return cls(known, items, bounds.astype(np.int64), "times" in snapshot.columns)

    def first_rows(self, rows: Rows) -> Rows:
        """Returns the first row of each row's person."""
        return self.starts[self.starts.searchsorted(rows, "right") - 1]

    def history(self, firsts: Rows, ends: Rows) -> NDArray[np.int32]:
        """Returns the items of each run of rows, the latest first, padded with NO_ITEM."""
        before = ends[:, None] - 1 - np.arange(HISTORY)
        return np.where(before >= firsts[:, None], self.items[before.clip(0)], np.int32(NO_ITEM))

    def others(self, rows: Rows, roles: Roles) -> NDArray[np.int32]:
        """Where nothing says what came first, a row's history is any of the person's other training rows."""
        person = self.starts.searchsorted(rows, "right")
        firsts, counts = self.starts[person - 1, None], np.diff(self.starts[np.stack([person - 1, person])], axis=0).T
        steps = np.arange(1, HISTORY + 1)
        others = firsts + (rows[:, None] - firsts - steps) % counts
        return np.where((steps < counts) & (roles[others] == TRAIN), self.items[others], np.int32(NO_ITEM))

    def hold_back(self, roles: Roles, role: int, most_rows: float, seed: int) -> None:
        """Gives another role to the last training row of each person with several, or of as many as `most_rows`."""
        if not len(training := np.flatnonzero(roles == TRAIN)):
            return
        people = self.starts.searchsorted(training, "right")
        last = training[np.append(people[1:] != people[:-1], True) & np.append(False, people[1:] == people[:-1])]
        roles[last[uniform(last.astype(np.uint64), seed, role) * len(last) < most_rows]] = role


@dataclass(frozen=True)
class ItemAttributes:
    """The columns that describe an item. On the user's side they would give the answer away."""

    encoder: Encoder
    records: Records
    """There is one record for each item of the catalogue."""

    @staticmethod
    def find(snapshot: SnapshotFile, kinds: dict[str, Kind]) -> dict[str, Kind]:
        """Finds the columns that, in a sample, vary between items and hardly within one."""
        names = [FEATURE + name for name in kinds]
        tables = snapshot.tables([*names, "items"], 0, min(snapshot.rows, _SAMPLE_ROWS))
        sample = pa.concat_tables(table for _, table in tables)
        sample = sample.filter(sample["items"].is_valid())
        items, found = sample["items"].to_pylist(), {}
        for name, kind in kinds.items():
            cells = zip(items, sample[FEATURE + name].to_pylist(), strict=True)
            pairs = [(item, repr(cell)) for item, cell in cells if cell not in (None, [])]
            by_chance = 1 - max(Counter(cell for _, cell in pairs).values(), default=1) / max(len(pairs), 1)
            usual = {item: count for (item, _), count in reversed(Counter(pairs).most_common())}
            if by_chance and len(pairs) - sum(usual.values()) <= _MOST_ODD * by_chance * (len(pairs) - len(usual)):
                found[name] = kind
        return found

    @classmethod
    def of(cls, snapshot: SnapshotFile, kinds: dict[str, Kind], interactions: Interactions, roles: Roles) -> Self:
        encoder = encoded_rows.fit_encoder(snapshot, kinds, roles, attends=False)
        records = np.zeros(len(interactions.catalogue), encoder.record)
        for some in encoded_rows.encode(
            snapshot, encoder, 0, snapshot.rows, encoded_rows.SHARD_BYTES // records.itemsize + 1
        ):
            items, firsts = np.unique(interactions.items[some["row"]], return_index=True)
            records[items[items != NO_ITEM]] = some[firsts[items != NO_ITEM]]
        return cls(encoder, records)
