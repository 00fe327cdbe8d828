"""Reads a data set whose path is decisions://MODEL, from a copy of the log as it was at one moment."""

import contextlib
import io
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.fs as fs
import pyarrow.parquet as pq

from ninefold import owner_only
from ninefold.plurals import counted
from ninefold.spec.stream import deciding_model
from ninefold.spec.table import Source, TableOptions
from ninefold.storage.base import Storage
from ninefold.tables.decision_log.table import OPTIONS, DecisionTable
from ninefold.tables.files import DataFile, Listing


@dataclass(frozen=True)
class _Stored(DataFile):
    storage: Storage

    @contextlib.contextmanager
    def open(self) -> Iterator[pa.NativeFile]:
        with self.storage.open(self.path) as file:
            yield pa.PythonFile(file, "r")


def copy(storage: Storage, source: Source, path: str, window: float) -> str | None:
    """Copies the log to `path`, unless a copy is there. It may return a line for the job's log."""
    with contextlib.suppress(FileNotFoundError), storage.open(path):
        return None
    log = DecisionTable(
        storage, str(deciding_model(source.path)), until=time.time() - window if window else float("inf")
    )
    with storage.create(path) as file:
        log.write(file)
    return f"Left out {counted(log.too_young, 'decision')} within the `window`." if log.too_young else None


def opened(storage: Storage, source: Source, path: str) -> tuple[Source, Listing]:
    """Returns the source and the listing with which a `Reader` opens the copy."""
    with storage.open(path) as file:
        size, logged = file.seek(0, io.SEEK_END), pq.ParquetFile(file, pre_buffer=False).schema_arrow.metadata[OPTIONS]
    stored = _Stored(fs.LocalFileSystem(), path, source.path, size, 0, storage)
    return _with_options(source, TableOptions.model_validate_json(logged)), Listing([stored], [], copied=True)


@contextlib.contextmanager
def as_file(storage: Storage, source: Source) -> Iterator[Source]:
    """Writes the log to a temporary file, unencrypted, for a command to read."""
    log = DecisionTable(storage, str(deciding_model(source.path)))
    with tempfile.TemporaryDirectory(prefix="ninefold-") as folder:
        with owner_only.create(path := Path(folder, "decisions")) as file:
            log.write(file)
        yield _with_options(source, log.options).model_copy(update={"path": str(path)})


def _with_options(source: Source, logged: TableOptions) -> Source:
    """The log says how it is read, wherever the job and the registration are silent."""
    options = source.options.over(logged)
    changes: dict[str, object] = {"types": (logged.types or {}) | (source.options.types or {})}
    if options.features is None:  # a column that has lost its part is still no feature
        changes["ignore"] = sorted({*(options.ignore or ()), *logged.model_copy(update={"types": None}).columns()})
    return source.model_copy(update={"options": options.model_copy(update=changes)})
