"""Replays a file's rows as events, by their time and then their position. The whole file has been matched before."""

import tempfile
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ninefold.errors import InputError
from ninefold.jobs.online.events.feed import EventBatch, Opening
from ninefold.jobs.online.events.label_buffer import LabelBuffer, Messages, are_bare
from ninefold.jobs.online.section import Online
from ninefold.plurals import counted
from ninefold.spec.duration import seconds_in
from ninefold.stage.context import StageContext
from ninefold.stage.folders import JobFolders
from ninefold.stage.outcome import ServedRows
from ninefold.tables.directory import Directory, mapped
from ninefold.tables.hashing import hash_feature, hash_rows, hash_text, turns
from ninefold.tables.snapshot import FEATURE, NO_ROW_INDEX, ROW_INDEX, WITHHELD, SnapshotFile
from ninefold.tables.times import ticks_a_second, time_votes

_FIRST_EVENTS = 10_000
_MESSAGES_AT_ONCE, _SORTED_BYTES = 4096, 64 << 20


class Replay:
    """Without `event`, every row is an event of its own. With it, rows pass through a `LabelBuffer`, as a stream's do.

    If the match withheld followers, none of them ever becomes an event, or moves one.
    """

    def __init__(self, context: StageContext, settings: Online, snapshot: SnapshotFile) -> None:
        self._context, self._settings, self._snapshot = context, settings, snapshot
        self._match, self._keyed = context.earlier["match"], "events" in snapshot.columns
        if context.partners and not snapshot.matched:
            raise InputError(
                "No rows matched, so there is nothing to learn jointly. Check that all parties' `id` columns hold the "
                "same kind of ID, written the same way.",
                public="no rows matched, so there is nothing to learn jointly",
            )
        self._done, self._label_buffer = 0, self._new_label_buffer(None)

    async def open(self, saved: bytes | None) -> Opening:
        snapshot, name = self._snapshot, self._context.source.name
        times, positions, people, labels = map(self._whole, ("times", "positions", "people", "labels"))
        withheld = WITHHELD in snapshot.columns
        self._followers = self._whole(WITHHELD).astype(np.bool_) if withheld else np.zeros(len(times), np.bool_)
        for key, column in ({"time": times} if withheld else {"label": labels, "time": times}).items():
            if np.isnan(column).all():
                raise InputError(f"No row of {name} has a {key}. Check `{key}` under [parties.{self._context.party}].")
        self._untimed = int(np.count_nonzero(np.isnan(times)))
        self._names = hash_rows([people, hash_feature(pa.array(times))], len(times))
        self._names = hash_rows([self._names, turns(self._names).astype(np.uint64)], len(times))
        self._times = times / ticks_a_second([time_votes(times)])
        in_file = np.argsort(positions)
        self._order = in_file[_by_time(times[in_file], self._followers[in_file])]

        columns = ["people", "labels", "weights", *(FEATURE + name for name in self._match.features)]
        self._rows = Directory(snapshot, [*columns, "events", "ids"] if self._keyed else columns)
        if saved is not None:
            self._done, self._label_buffer = int.from_bytes(saved[:8]), self._new_label_buffer(saved[8:])
        first = self._events(self._order[~self._followers[self._order]][:_FIRST_EVENTS])
        if self._keyed:
            first = first.filter(~are_bare(first, first["events"].is_valid().to_numpy()))
            first = first.take(np.sort(np.unique(first["names"].to_numpy(), return_index=True)[1]))
            if not len(first):
                raise InputError(
                    f"The first rows of {name} are only labels, with no feature. Check `event` and `time`."
                )
        else:
            self._sorted, self._resumed_at = self._in_order(self._order[self._done :], first), self._done
            del self._rows, self._names, self._times, self._order, self._followers
        return Opening(self._match.features, snapshot.classes, first)

    async def next(self, size: int) -> EventBatch | None:
        if not (buffer := self._label_buffer):
            events = self._sorted.slice(self._done - self._resumed_at, size)
            self._done += len(events)
            return EventBatch(events, events.slice(0, 0)) if len(events) else None
        while not buffer.has(size) and self._done < len(self._order):
            rows = self._order[self._done : self._done + _MESSAGES_AT_ONCE]
            table, self._done = self._events(rows), self._done + len(rows)
            bare = are_bare(table, table["events"].is_valid().to_numpy()) | self._followers[rows]
            buffer.admit(Messages(table["names"].to_numpy(), rows, self._times[rows], table["labels"].to_numpy(), bare))
            if self._done == len(self._order):
                buffer.close()
        left = buffer.take(size)
        if not (len(left.rows) or len(left.corrected_rows)):
            return None
        corrections = self._events(left.corrected_rows, left.corrected_labels).append_column("before", [left.before])
        return EventBatch(self._events(left.rows, left.labels), corrections)

    def state(self) -> bytes:
        return self._done.to_bytes(8) + (self._label_buffer.state() if self._label_buffer else b"")

    def served(self, folders: JobFolders) -> ServedRows | None:
        return self._match.served("training", self._context.source.name)

    def figures(self) -> dict[str, Any]:
        counts, rows = (
            self._label_buffer.figures() if self._label_buffer else {"events": self._done},
            self._snapshot.rows,
        )
        return {**counts, "lag_events": rows - self._done, "lag_seconds": None, "progress": self._done / rows}

    def warnings(self) -> list[str]:
        found = self._label_buffer.warnings() if self._label_buffer else []
        if self._untimed and not self._keyed:
            found.append(f"{counted(self._untimed, 'row')} had no time, and each followed the row above it.")
        if "splits" in self._snapshot.columns:
            found.append("[online] scores every row and then learns it, so `split` was not used.")
        return found

    def _new_label_buffer(self, saved: bytes | None) -> LabelBuffer | None:
        settings = self._settings
        return LabelBuffer(settings.task, seconds_in(settings.window), settings.memory, saved) if self._keyed else None

    def _whole(self, name: str) -> NDArray[Any]:
        return np.concatenate(
            [table[0].to_numpy() for _, table in self._snapshot.tables([name], 0, self._snapshot.rows)]
        )

    def _in_order(self, rows: NDArray[np.int64], first: pa.Table) -> pa.Table:
        """Sorts the rows in large pieces into a nameless scratch file, from which batches are read in one sweep."""
        size = max(_SORTED_BYTES * len(first) // first.nbytes, 1)
        with tempfile.TemporaryFile() as file:
            with pa.ipc.new_stream(file, first.schema) as writer:
                for start in range(0, len(rows), size):
                    writer.write_table(self._events(rows[start : start + size]).combine_chunks())
            return pa.ipc.open_stream(pa.py_buffer(mapped(file))).read_all()

    def _events(self, rows: NDArray[np.int64], labels: NDArray[np.float32] | None = None) -> pa.Table:
        table, indices = self._rows.take(rows), np.where(rows < self._snapshot.matched, rows, NO_ROW_INDEX)
        names = self._names[rows]
        if self._keyed:
            names = np.where(table["events"].is_valid().to_numpy(), hash_text(table["events"]), names)
        columns = dict(zip(table.column_names, table.columns, strict=True))
        columns |= {"rows": rows, "times": self._times[rows], "names": names}
        columns |= {ROW_INDEX + partner.party: indices for partner in self._context.partners}
        return pa.table(columns | ({} if labels is None else {"labels": labels}))


def _by_time(times: NDArray[np.float64], followers: NDArray[np.bool_]) -> NDArray[np.int64]:
    """The order of a file's rows. A row without a time takes that of the nearest row above that is no follower."""
    above = np.maximum.accumulate(np.where(np.isnan(times) | followers, -1, np.arange(len(times))))
    return np.argsort(np.where(np.isnan(times), np.append(times, -np.inf)[above], times), kind="stable")
