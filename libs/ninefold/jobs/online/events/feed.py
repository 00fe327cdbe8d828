"""What an online learner at the lead sees of its events, wherever they come from.

A table of events has a snapshot's columns `ids`, `people`, `labels`, `times` (in seconds), `feature:NAME`,
`place:PARTNER` (the row index at that partner) and, if there are any, `weights`; and these:

    names  a uint64 that stands for the event in every job, by which `dp` draws its answer
    rows   for a file, its row in the job's snapshot
    before in corrections, the label that it was learned with, or NaN

Every row index is NO_ROW_INDEX unless all partners have the person. A label that is NaN is scored and not learned.
"""

from typing import Any, NamedTuple, Protocol

import pyarrow as pa

from ninefold.spec.table import Kind
from ninefold.stage.folders import JobFolders
from ninefold.stage.outcome import ServedRows


class Opening(NamedTuple):
    kinds: dict[str, Kind]
    classes: list[str]
    first: pa.Table
    """The first events, from which encoders are fitted. They also come in the batches."""


class EventBatch(NamedTuple):
    events: pa.Table
    """As many events as were asked for, unless the feed has caught up with its log. Labels never decide how many."""
    corrections: pa.Table
    """Events of this batch or an earlier one, whose label has come or changed after their window."""


class Feed(Protocol):
    """The batches follow from the log and its recorded offset boundaries, so a new attempt gets the same ones."""

    async def open(self, saved: bytes | None) -> Opening:
        """With `saved`, which `state` gave, it returns the same opening as before.

        A stream waits for its first events.
        """

    async def next(self, size: int) -> EventBatch | None:
        """Returns None at a file's end. A quiet stream gives an empty batch about once a second."""

    def state(self) -> bytes:
        """Returns the feed's state, for a checkpoint between two batches."""

    def served(self, folders: JobFolders) -> ServedRows | None:
        """Returns the rows in which a version looks people up. Any file that they need goes in `folders`."""

    def figures(self) -> dict[str, Any]:
        """Returns the report's section `online`: counts, `lag_events`, `lag_seconds`, and for a file `progress`."""

    def warnings(self) -> list[str]: ...
