"""A partner's rows, grouped by fold. A person is scored by the other folds' weights, so no score has seen its label."""

import tempfile
from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np
from numpy.typing import NDArray

from ninefold.crypto import keystream
from ninefold.learn import streams
from ninefold.learn.encoder import Encoder, Records
from ninefold.tables.snapshot import SnapshotFile

FOLDS = 10
Folds = NDArray[np.uint8]
_HELD_BYTES = 4 << 20


def by_person(snapshot: SnapshotFile, encoder: Encoder, rows: range) -> Iterator[Records]:
    """Records whose field `row` holds the person, and not the row's place."""
    size = max(streams.SHARD_BYTES // encoder.record.itemsize, 1)
    people = [table["people"].to_numpy() for _, table in snapshot.tables(["people"], rows.start, rows.stop)]
    names = np.concatenate([np.zeros(0, np.uint64), *people]).view(np.int64)
    for records in streams.encode(snapshot, encoder, rows.start, rows.stop, size):
        records["row"], records["targets"] = names[records["row"] - rows.start], 0
        yield records


class Folded:
    """Keeps records in nameless scratch, a file for each fold. The fold is a keyed hash of the person, for good."""

    def __init__(self, record: np.dtype[np.void], chunks: Iterable[Records], key: bytes, count: int = FOLDS) -> None:
        self._record, parts, self.people = record, [np.zeros(0, np.uint8)], 0
        self._files = [tempfile.SpooledTemporaryFile(_HELD_BYTES) for _ in range(count)]  # noqa: SIM115
        for records in chunks:
            people = records["row"].view(np.uint64)
            parts.append((keystream.words_at(key, people, np.zeros_like(people))[:, 0] % count).astype(np.uint8))
            self.people += len(np.unique(people))
            for fold, file in enumerate(self._files):
                file.write(streams.take(records, np.flatnonzero(parts[-1] == fold)).tobytes())
        self.folds: Folds = np.concatenate(parts)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for file in self._files:
            file.close()

    def chunks(self, fold: int, rows: int) -> Iterator[Records]:
        file = self._files[fold]
        file.seek(0)
        while content := file.read(rows * self._record.itemsize):
            yield np.frombuffer(content, self._record)

    def sample(self, stride: int) -> Records:
        """Every so many rows."""
        parts = (
            one[::stride].tobytes() for fold in range(len(self._files)) for one in self.chunks(fold, 1024 * stride)
        )
        return np.frombuffer(bytearray().join(parts), self._record)
