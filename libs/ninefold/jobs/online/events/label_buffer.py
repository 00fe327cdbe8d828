"""Where events wait for their labels, and repeats are dropped. It does no I/O and reads no clock.

It knows an event by its name and by the caller's number for its row, and holds nothing else of it. Labels never change
which events leave, or when.
"""

import heapq
import io
import math
from array import array
from collections import Counter, OrderedDict, deque
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import orjson
import pyarrow as pa
from numpy.typing import NDArray

from ninefold.errors import NinefoldError
from ninefold.plurals import counted
from ninefold.spec.training import TaskName
from ninefold.tables.snapshot import FEATURE

FORMAT = 1
_VOTERS = 31
"""The clock is the median of so many events, so that a few wrong times do not move it."""
_COLUMNS = {"names": "Q", "rows": "q", "times": "d", "labels": "d", "labelled_at": "d", "waits": "B"}
_COUNTS = "events", "labels", "repeats", "corrections", "hurried"
Floats = NDArray[np.floating[Any]]


class Messages(NamedTuple):
    """Messages in the order of their arrival."""

    names: NDArray[np.uint64]
    """The hash of the event's key, or of its content where it has none."""
    rows: NDArray[np.integer[Any]] | None
    """If None, events are numbered from 0 as they come."""
    times: Floats
    """The times are in seconds. An event without one is taken to happen now."""
    labels: Floats
    bare: NDArray[np.bool_]
    """A bare message only says something of another message's event. `are_bare` tells which are."""


class Leaving(NamedTuple):
    rows: NDArray[np.int64]
    labels: NDArray[np.float32]
    corrected_rows: NDArray[np.int64]
    corrected_labels: NDArray[np.float32]
    before: NDArray[np.float32]


def are_bare(table: pa.Table, keyed: NDArray[np.bool_] | bool = True) -> NDArray[np.bool_]:
    """Marks a snapshot's rows that have a key and no feature, or a key and no ID if the table has no features."""
    bare = np.ones(len(table), np.bool_) & keyed
    for name in [name for name in table.column_names if name.startswith(FEATURE)] or ["ids"]:
        bare &= table[name].is_null().to_numpy(False)
    return bare


class LabelBuffer:
    def __init__(self, task: TaskName, window: float, memory: int, saved: bytes | None = None) -> None:
        self._rises = task in ("binary", "ctr_cvr")
        self._window, self._memory = window, memory
        self._ring: dict[str, array[Any]] = {name: array(code) for name, code in _COLUMNS.items()}
        """The latest events, each at its serial number modulo `memory`."""
        self._serials: dict[int, int] = {}
        self._waiting: list[tuple[float, int]] = []
        self._early: OrderedDict[int, tuple[float, float]] = OrderedDict()
        """Labels that have no event yet, with their times."""
        self._queue: deque[tuple[int, float, float | None]] = deque()
        """What has left the buffer: a row, its label, and for a correction the label before."""
        self._votes: deque[float] = deque(maxlen=_VOTERS)
        self._waited, self._unclaimed = 0.0, 0
        self._counts = Counter(dict.fromkeys(_COUNTS, 0))
        self.waiting = self.queued = 0
        if saved is not None:
            self._restore(saved)

    def admit(self, messages: Messages, waited: float | None = None) -> list[int]:
        """Returns the indices of the messages that are new events.

        `waited` says that nothing more has come, and how many seconds have passed since the last call.
        """
        before, new = self._waited, []
        self._waited += waited or 0
        columns = (repeat(None) if column is None else column.tolist() for column in messages)
        for at, (name, row, time, label, bare) in enumerate(zip(*columns, strict=False)):
            if (serial := self._serials.get(name)) is not None:
                self._label(serial % self._memory, label, time)
            elif bare:
                self._keep_early(name, label, time)
            else:
                new.append(at)
                self._enter(name, self._counts["events"] if row is None else row, time, label, before)
        if waited is not None:
            self._release_until(self._clock() + self._waited - self._window)
        if len(self._waiting) > 2 * self._memory:
            self._line_up()
        if len(self._queue) > 4 * (self._memory + self.queued):
            self._merge_corrections()
        return new

    def inherit(self, events: Messages, left: NDArray[np.bool_]) -> None:
        """Fills a new buffer with another's events. `left` marks those that had already left the other."""
        for at, (name, time, label) in enumerate(zip(events.names, events.times, events.labels, strict=True)):
            if left[at]:
                self._ring["waits"][self._add(int(name), at, time, label)] = 0
                self.waiting -= 1
            else:
                self._enter(int(name), at, float(time), float(label), 0)

    def labels(self, first: int, rows: int) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        """Returns each row's label, and whether the row has been taken. The rows must be serial numbers."""
        labels, taken = np.full(rows, np.nan, np.float32), np.ones(rows, np.bool_)
        indices = np.array(self._ring["rows"], np.int64) - first
        labels[indices], taken[indices] = self._ring["labels"], np.array(self._ring["waits"]) == 0
        for row, label, before in self._queue:
            if before is None:
                taken[row - first] = False
            labels[row - first] = label
        return labels, taken

    def close(self) -> None:
        """Releases all events. It is called at a file's end, when no label can come any more."""
        self._release_until(math.inf)

    def has(self, size: int) -> bool:
        """Whether a batch is due, even if more messages could be admitted."""
        return self.queued >= size

    def take(self, size: int) -> Leaving:
        """Takes at most `size` events, and the corrections that came before the next event."""
        events: list[tuple[int, float]] = []
        corrections: list[tuple[int, float, float]] = []
        while self._queue and (len(events) < size or self._queue[0][2] is not None):
            row, label, before = self._queue.popleft()
            if before is None:
                events.append((row, label))
            else:
                corrections.append((row, label, before))
        self.queued -= len(events)
        new, late = np.array(events).reshape(-1, 2).T, np.array(corrections).reshape(-1, 3).T
        labels = late[1:].astype(np.float32)
        return Leaving(new[0].astype(np.int64), new[1].astype(np.float32), late[0].astype(np.int64), *labels)

    def remembered(self) -> NDArray[np.int64]:
        """The rows of the latest events, in the order of their arrival."""
        return np.roll(np.array(self._ring["rows"], np.int64), -(self._counts["events"] % self._memory))

    def lowest_row(self) -> int | None:
        """The lowest row that the buffer may still give out, provided that rows came in rising order."""
        rows, events = self._ring["rows"], self._counts["events"]
        oldest = [rows[events % self._memory if events >= self._memory else 0]] if events else []
        return min([*oldest, *(row for row, _, _ in self._queue)], default=None)

    def figures(self) -> dict[str, int]:
        return {**self._counts, "waiting": self.waiting, "labels_without_event": self._unclaimed + len(self._early)}

    def warnings(self) -> list[str]:
        found = []
        if count := self._counts["hurried"]:
            found.append(
                f"{counted(count, 'event')} could not wait the whole `window`, since more than {self._memory:,} came "
                "within it or their times lie far ahead. Raise `memory` under [online], or shorten `window`."
            )
        if (count := self.figures()["labels_without_event"]) > max(10, self._counts["labels"] / 10):
            found.append(
                f"{counted(count, 'label')} named no event among the latest {self._memory:,}. Check that events and "
                "labels have the same `event`, or raise `memory` under [online]."
            )
        return found

    def state(self) -> bytes:
        about = {"format": FORMAT, "counts": self._counts, "waited": self._waited, "unclaimed": self._unclaimed}
        queue = [(row, label, before or 0, before is not None) for row, label, before in self._queue]
        parts: dict[str, Any] = {
            "about": np.frombuffer(orjson.dumps(about), np.uint8),
            "votes": np.array(self._votes, np.float64),
            "queue": np.array(queue, np.float64),
            "early_names": np.array(list(self._early), np.uint64),
            "early": np.array(list(self._early.values()), np.float64),
        }
        parts |= {name: np.array(column) for name, column in self._ring.items()}
        np.savez(file := io.BytesIO(), **parts)
        return file.getvalue()

    def _restore(self, saved: bytes) -> None:
        parts = np.load(io.BytesIO(saved))
        about = orjson.loads(parts["about"].tobytes())
        if about["format"] != FORMAT:
            raise NinefoldError("This job's waiting events were stored by a later release of Ninefold. Upgrade.")
        self._counts, self._waited, self._unclaimed = Counter(about["counts"]), about["waited"], about["unclaimed"]
        self._ring = {name: array(code, parts[name].tobytes()) for name, code in _COLUMNS.items()}
        self._votes.extend(parts["votes"].tolist())
        self._queue.extend((int(row), new, old if late else None) for row, new, old, late in parts["queue"].tolist())
        self._early.update(zip(parts["early_names"].tolist(), map(tuple, parts["early"].tolist()), strict=True))
        self._serials = {self._ring["names"][serial % self._memory]: serial for serial in self._known()}
        self._line_up()
        self.waiting, self.queued = len(self._waiting), sum(before is None for _, _, before in self._queue)

    def _known(self) -> range:
        return range(self._counts["events"] - len(self._ring["rows"]), self._counts["events"])

    def _line_up(self) -> None:
        times, waits, memory = self._ring["times"], self._ring["waits"], self._memory
        self._waiting = sorted((times[serial % memory], serial) for serial in self._known() if waits[serial % memory])

    def _merge_corrections(self) -> None:
        """Leaves one correction for each row. That bounds the queue, so a flood of labels need not shorten a batch."""
        merged: dict[tuple[int, bool], tuple[int, float, float | None]] = {}
        for row, label, before in self._queue:
            earlier = merged.get(key := (row, before is None))
            merged[key] = row, label, earlier[2] if earlier else before
        self._queue = deque(merged.values())

    def _clock(self) -> float:
        """The stream's time, less all the time that has been waited."""
        return sorted(self._votes)[(len(self._votes) - 1) // 2] if self._votes else 0.0

    def _enter(self, name: int, row: int, time: float, label: float, waited: float) -> None:
        """A new event releases older ones.

        The latest wait does not count yet, since their labels may be just behind.
        """
        if not self._window:
            self._release(self._add(name, row, time, label))
            return
        if math.isnan(time):
            time = self._clock() + self._waited
        else:
            self._votes.append(time - self._waited)
        heapq.heappush(self._waiting, (time, self._counts["events"]))
        self._add(name, row, time, label)
        if self._waiting[0][0] <= time - self._window:
            self._release_until(min(time, self._clock() + waited) - self._window)

    def _add(self, name: int, row: int, time: float, label: float) -> int:
        ring, serial = self._ring, self._counts["events"]
        slot, values = serial % self._memory, (name, row, time, label, -math.inf if math.isnan(label) else time, 1)
        if serial < self._memory:
            for column, value in zip(ring.values(), values, strict=True):
                column.append(value)
        else:
            if ring["waits"][slot]:
                self._counts["hurried"] += 1
                self._release(slot)
            if self._serials.get(ring["names"][slot]) == serial - self._memory:  # a warm start may inherit a name twice
                del self._serials[ring["names"][slot]]
            for column, value in zip(ring.values(), values, strict=True):
                column[slot] = value
        self._serials[name] = serial
        self._counts["events"] += 1
        self.waiting += 1
        if early := self._early.pop(name, None):
            self._label(slot, *early)
        return slot

    def _replaces(self, label: float, time: float, known: float, known_at: float) -> bool:
        """A click stays a click. Of other labels the latest counts, so that a repeat undoes no correction."""
        if math.isnan(label) or math.isnan(known):
            return not math.isnan(label)
        return label > known if self._rises else label != known and not time < known_at

    def _label(self, slot: int, label: float, time: float) -> None:
        ring = self._ring
        if not self._replaces(label, time, known := ring["labels"][slot], ring["labelled_at"][slot]):
            self._counts["repeats"] += 1
            return
        ring["labels"][slot], ring["labelled_at"][slot] = label, time
        self._counts["labels"] += 1
        if not ring["waits"][slot]:
            self._counts["corrections"] += 1
            self._queue.append((ring["rows"][slot], label, known))

    def _keep_early(self, name: int, label: float, time: float) -> None:
        known = self._early.get(name)
        if known is not None:
            self._counts["repeats"] += 1
        if known is None or self._replaces(label, time, *known):
            self._early[name] = label, time
        if len(self._early) > self._memory:
            self._early.popitem(last=False)
            self._unclaimed += 1

    def _release_until(self, time: float) -> None:
        while self._waiting and self._waiting[0][0] <= time:
            _, serial = heapq.heappop(self._waiting)
            if serial >= self._counts["events"] - self._memory:
                self._release(serial % self._memory)

    def _release(self, slot: int) -> None:
        ring = self._ring
        if self._window and self._rises and math.isnan(ring["labels"][slot]):
            ring["labels"][slot] = 0
        ring["waits"][slot] = 0
        self.waiting -= 1
        self.queued += 1
        self._queue.append((ring["rows"][slot], ring["labels"][slot], None))
