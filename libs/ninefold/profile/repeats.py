"""Counts repeated IDs by their 64-bit hashes, which go to scratch files so that only a part is in memory at once."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ninefold import owner_only
from ninefold.tables.hashing import Hashes, hash_text

HELD_HASHES = 1 << 19
_PART_BITS = 8


class Counts(NamedTuple):
    distinct: int
    repeated: int
    """The number of IDs that are on more than one row."""


class Repeats:
    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._held: list[Hashes] = []

    def add(self, ids: pa.Array) -> None:
        self._held.append(hash_text(ids.drop_null()))
        if sum(map(len, self._held)) >= HELD_HASHES:
            self._spill()

    def counts(self) -> Counts:
        self._spill()
        distinct = repeated = 0
        for path in self._scratch.iterdir():
            _, rows = np.unique(np.fromfile(path, np.uint64), return_counts=True)
            distinct, repeated = distinct + len(rows), repeated + int((rows > 1).sum())
        return Counts(distinct, repeated)

    def _spill(self) -> None:
        hashes, self._held = np.sort(np.concatenate([np.zeros(0, np.uint64), *self._held])), []
        starts = np.searchsorted(hashes, np.arange(1, 1 << _PART_BITS, dtype=np.uint64) << np.uint64(64 - _PART_BITS))
        for number, part in enumerate(np.split(hashes, starts)):
            if len(part):
                with owner_only.create(self._scratch / str(number), "ab") as file:
                    file.write(part.tobytes())
