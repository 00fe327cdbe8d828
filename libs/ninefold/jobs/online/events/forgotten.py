"""Notices the people whom a party forgets while its job on a stream goes on."""

import time

import numpy as np
from numpy.typing import NDArray

from ninefold.jobs.online.section import Online
from ninefold.stage.context import StageContext
from ninefold.tables.forgetting import forgotten, rows_of
from ninefold.tables.snapshot import SnapshotFile

LOOK_EVERY = 5.0


class ForgottenPeople:
    def __init__(self, context: StageContext) -> None:
        self.people = np.zeros(0, np.uint64)
        self._context, self._looked_at = context, -np.inf

    def grew(self, *, now: bool = False) -> bool:
        before = len(self.people)
        if now or time.monotonic() > self._looked_at + LOOK_EVERY:
            self.people, self._looked_at = forgotten(self._context.storage, self._context.source.name), time.monotonic()
        return len(self.people) != before


class ForgottenRows(ForgottenPeople):
    """The forgotten rows of a partner, whose tags have crossed and cannot be taken back."""

    def __init__(self, context: StageContext, snapshot: SnapshotFile) -> None:
        super().__init__(context)
        self._snapshot, self._rows = snapshot, np.zeros(snapshot.rows, np.bool_)

    def among(self, indices: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Marks which of these rows are forgotten. A job on a file ends, and so keeps the rows as they were matched."""
        online = self._context.terms.section(Online)
        if online and online.stream and self.grew() and (options := self._context.earlier["match"].ids):
            names = self._snapshot.id_names
            for rows, table in self._snapshot.tables(list(names), 0, self._snapshot.rows):
                ids = {name: table[column] for column, name in names.items()}
                self._rows[rows] = rows_of(self.people, ids, options, len(table))
        return self._rows[indices]
