"""The log's files: `decisions/MODEL/WRITER/FIRST-END` holds that writer's entries from FIRST to before END.

A writer adds small files, and merges them into larger ones. A crash may leave both, and a reader takes each entry once.
An entry that is erased leaves an empty line.
"""

import contextlib
import gzip
import hashlib
import itertools
import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import orjson

from ninefold.errors import Damaged, NinefoldError
from ninefold.storage.base import Storage
from ninefold.tables.decision_log.entries import LogEntry

FOLDER = "decisions"
MERGED_AT_ONCE, LARGEST_MERGE = 32, 64 << 20
_MAGIC = b"ninefold decisions 1\n"
_LOOKS = 5
log = logging.getLogger(__name__)


class _File(NamedTuple):
    folder: str
    first: int
    end: int

    @property
    def path(self) -> str:
        return f"{self.folder}/{self.first:012}-{self.end:012}"


def folder_of(model: str) -> str:
    return f"{FOLDER}/{hashlib.sha256(model.encode()).hexdigest()[:32]}"


class JournalWriter:
    _end: int

    def __init__(self, storage: Storage, model: str) -> None:
        self._storage, self._model = storage, model
        self._writing, self._merging = threading.Lock(), threading.Lock()
        self._begin()

    def append(self, entries: list[bytes]) -> None:
        """Appends packed entries, which are durable when it returns."""
        with self._writing:
            file, content = _File(self._folder, self._end, self._end + len(entries)), b"".join(entries)
            try:
                with self._storage.create(file.path) as target:
                    target.write(_MAGIC + content)
            except BaseException:
                self._begin()  # the file may exist all the same
                raise
            self._end = file.end
            self._levels[0].append((file, len(content)))

    @property
    def can_merge(self) -> bool:
        return len(self._levels[0]) >= MERGED_AT_ONCE and not self._merging.locked()

    def merge(self) -> None:
        """Merges small files into larger ones. It may run at the same time as `append`."""
        with self._merging:
            for level, above in itertools.pairwise(self._levels):
                while len(level) >= MERGED_AT_ONCE:
                    files, sizes = zip(*level[:MERGED_AT_ONCE], strict=True)
                    del level[:MERGED_AT_ONCE]
                    if above and above[-1][0].end != files[0].first:
                        above.clear()
                    try:
                        if sum(sizes) <= LARGEST_MERGE:
                            above.append(self._merged(files))
                    except (OSError, NinefoldError) as error:
                        log.warning("Some small files of a decision log stay as they are: %s", error)

    def _begin(self) -> None:
        self._folder, self._end = f"{folder_of(self._model)}/{time.time_ns():020}-{secrets.token_hex(4)}", 0
        self._levels: list[list[tuple[_File, int]]] = [[] for _ in range(6)]

    def _merged(self, files: tuple[_File, ...]) -> tuple[_File, int]:
        """The files are read again afterwards.

        So if `rewrite` changes one, it sees the new file or this sees the change.
        """
        storage, whole, written, size = self._storage, _File(files[0].folder, files[0].first, files[-1].end), [b""], 0
        while (stored := [_digest(storage, file) for file in files]) != written:
            written, size = stored, _write(storage, whole, (line for file in files for line in _lines(storage, file)))
        for file in files:
            storage.delete(file.path)
        return whole, size


class DecisionJournal:
    """A model's log as far as it goes now. Every pass over it gives the same entries, each writer's in their order."""

    def __init__(self, storage: Storage, model: str) -> None:
        self._storage = storage
        self._ends: dict[str, int] = {}
        for _ in range(2):  # a listing beside a merge can miss both the old files and the new one
            for file in _listed(storage, folder_of(model)):
                self._ends[file.folder] = max(file.end, self._ends.get(file.folder, 0))

    def __bool__(self) -> bool:
        return bool(self._ends)

    def __iter__(self) -> Iterator[LogEntry]:
        for folder, end in sorted(self._ends.items()):
            yield from (orjson.loads(line) for line in self._of_writer(folder, end) if line.strip())

    def _of_writer(self, folder: str, end: int) -> Iterator[bytes]:
        at = looks = 0
        while at < end:
            if (looks := looks + 1) > _LOOKS:
                raise Damaged(folder)
            with contextlib.suppress(FileNotFoundError):  # it has been merged
                for file in sorted(_listed(self._storage, folder), key=lambda file: (file.first, -file.end)):
                    if file.first <= at < min(file.end, end):
                        for line in itertools.islice(_lines(self._storage, file), at - file.first, end - file.first):
                            at, looks = at + 1, 0
                            yield line


def rewrite(storage: Storage, folder: str, change: Callable[[LogEntry], LogEntry | None]) -> None:
    """Rewrites a model's folder, or all of FOLDER. `change` returns the same entry to keep it, or None to erase it."""

    def changed(line: bytes) -> bytes:
        if not line.strip() or (new := change(entry := orjson.loads(line))) is entry:
            return line
        return b"\n" if new is None else orjson.dumps(new, option=orjson.OPT_APPEND_NEWLINE)

    ends, done = (
        {file.folder: file.end for file in sorted(_listed(storage, folder), key=lambda one: one.end)},
        set[_File](),
    )
    while files := {file for file in _listed(storage, folder) if file.first < ends.get(file.folder, 0)} - done:
        for file in files:
            with contextlib.suppress(FileNotFoundError):
                if any(changed(line) is not line for line in _lines(storage, file)):
                    _write(storage, file, map(changed, _lines(storage, file)))
        done |= files


def _listed(storage: Storage, folder: str) -> Iterator[_File]:
    for path in storage.files(folder):
        own, _, name = path.rpartition("/")
        first, _, end = name.partition("-")
        if first.isdecimal() and end.isdecimal():
            yield _File(own, int(first), int(end))


def _lines(storage: Storage, file: _File) -> Iterator[bytes]:
    with storage.open(file.path) as source:
        if source.read(len(_MAGIC)) != _MAGIC:
            raise NinefoldError(f"{file.path} was stored by a later release of Ninefold. Upgrade.")
        with gzip.GzipFile(fileobj=source, mode="rb") as lines:
            yield from lines


def _write(storage: Storage, file: _File, lines: Iterable[bytes]) -> int:
    with storage.create(file.path) as target:
        target.write(_MAGIC)
        with gzip.GzipFile("", "wb", 3, target) as packing:
            packing.writelines(lines)
        return target.tell()


def _digest(storage: Storage, file: _File) -> bytes:
    with storage.open(file.path) as source:
        return hashlib.sha256(source.read()).digest()
