"""What an online learner at the lead sees of its events, wherever they come from.

A table of events has a snapshot's columns `ids`, `people`, `labels`, `times` (in seconds), `feature:NAME`,
`place:PARTNER` and, if there are any, `weights`; and these:

    names  a uint64 that stands for the event in every job, by which `dp` draws its answer
    rows   for a file, its row in the job's snapshot
    before in corrections, the label that it was learned with, or NaN

Every place is NO_PLACE unless all partners have the person. A label that is NaN is scored and not learned.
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
    """The first events, from which encoders are fitted. They also come in lots."""


class EventBatch(NamedTuple):
    events: pa.Table
    """As many as were asked for, unless the feed has caught up with its log. Labels never decide how many."""
    corrections: pa.Table
    """Events of this lot or an earlier one, whose label has come or changed after their window."""


class Feed(Protocol):
    """The lots are a function of the log and its recorded cuts, so a new attempt gets the same ones."""

    async def open(self, saved: bytes | None) -> Opening:
        """`saved` is what `state` gave. It gives the same again then. A stream waits for its first events."""

    async def next(self, size: int) -> EventBatch | None:
        """None at a file's end. A quiet stream gives an empty lot about once a second."""

    def state(self) -> bytes:
        """For a checkpoint between two lots."""

    def served(self, folders: JobFolders) -> ServedRows | None:
        """For a version, which keeps in its folders what it needs for itself."""

    def figures(self) -> dict[str, Any]:
        """For the report's section `online`: counts, `lag_events` and `lag_seconds`, and for a file `progress`."""

    def warnings(self) -> list[str]: ...
