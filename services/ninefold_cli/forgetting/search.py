"""The people to forget, and which of them a search has come across."""

from collections.abc import Iterable, Mapping
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ninefold.spec.table import TableOptions
from ninefold.tables import forgetting
from ninefold.tables.hashing import Hashes
from ninefold.tables.values.text import Column

Marks = NDArray[np.bool_]


class Search:
    def __init__(self, count: int, positions: NDArray[np.int64], hashes: Hashes) -> None:
        """Each of the `count` typed IDs has a hash for every kind of ID that it could be."""
        self._count, self._positions, self._hashes = count, positions, hashes
        self.people, self._person = np.unique(hashes, return_inverse=True)
        self._seen = np.zeros(len(self.people), np.bool_)

    @classmethod
    def of(cls, typed: list[str], regions: Iterable[str | None]) -> Self:
        return cls(len(typed), *forgetting.typed_hashes(typed, regions))

    def anew(self, wanted: Marks | None = None) -> Self:
        """A search that has seen nobody yet, for all of these IDs or for some."""
        kept = slice(None) if wanted is None else wanted[self._positions]
        return type(self)(self._count, self._positions[kept], self._hashes[kept])

    @property
    def found(self) -> Marks:
        """Marks the typed IDs that have been seen."""
        return np.bincount(self._positions[self._seen[self._person]], minlength=self._count) > 0

    @property
    def complete(self) -> bool:
        return bool(self.found[self._positions].all())

    def among(self, hashes: Hashes) -> Marks:
        """Marks the hashes that are these people's."""
        if not len(self.people):
            return np.zeros(len(hashes), np.bool_)
        nearest = self.people.searchsorted(hashes).clip(max=len(self.people) - 1)
        theirs: Marks = self.people[nearest] == hashes
        self._seen[nearest[theirs]] = True
        return theirs

    def rows(self, ids: Mapping[str, Column], ways: Iterable[TableOptions], rows: int) -> Marks:
        """Marks the rows that are these people's, by any of these ways to read the ID columns."""
        theirs = np.zeros(rows, np.bool_)
        for options in ways:
            for hashes in forgetting.hashes_by_kind(ids, options):
                theirs |= self.among(hashes)
        return theirs
