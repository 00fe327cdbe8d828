"""A partner's rows, grouped by fold. A person is scored by the other folds' weights, so no score has seen its label."""

import tempfile
from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ninefold.crypto import keystream
from ninefold.nn import encoded_rows
from ninefold.nn.encoder import Encoder, Records
from ninefold.tables.hashing import Hashes, hash_rows, hash_text
from ninefold.tables.snapshot import SnapshotFile

FOLDS = 10
Folds = NDArray[np.uint8]
_HELD_BYTES = 4 << 20


def person_columns(snapshot: SnapshotFile) -> list[str]:
    return ["people", *snapshot.id_names]


def people_in(snapshot: SnapshotFile, table: pa.Table) -> NDArray[np.int64]:
    """A hash of each row's ID cells. The snapshot's own `people` follow the job's `keys`, by which a lead could deal
    new folds and new noise. They stand in only where a row has no ID."""
    ids = [table[column] for column in sorted(snapshot.id_names, key=snapshot.id_names.__getitem__)]
    named = np.any([column.is_valid().to_numpy() for column in ids], axis=0)
    people: Hashes = np.where(named, hash_rows(map(hash_text, ids), len(table)), table["people"].to_numpy())
    return people.view(np.int64)


def by_person(snapshot: SnapshotFile, encoder: Encoder, rows: range) -> Iterator[Records]:
    """Yields records whose field `row` holds the person in place of the row index."""
    size = max(encoded_rows.SHARD_BYTES // encoder.record.itemsize, 1)
    tables = snapshot.tables(person_columns(snapshot), rows.start, rows.stop)
    names = np.concatenate([np.zeros(0, np.int64), *(people_in(snapshot, table) for _, table in tables)])
    for records in encoded_rows.encode(snapshot, encoder, rows.start, rows.stop, size):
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
                file.write(encoded_rows.take(records, np.flatnonzero(parts[-1] == fold)).tobytes())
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
        """Returns every `stride`-th row."""
        rows = stride * max(_HELD_BYTES // (stride * self._record.itemsize), 1)
        parts = (one[::stride].tobytes() for fold in range(len(self._files)) for one in self.chunks(fold, rows))
        return np.frombuffer(bytearray().join(parts), self._record)
