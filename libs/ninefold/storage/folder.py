"""Storage in a folder, on a local disk or on one that a party's machines share."""

import contextlib
import errno
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from ninefold.errors import StorageFull

_UNFINISHED = ".unfinished"


class FolderStorage:
    def __init__(self, root: Path) -> None:
        self._root = root

    @contextlib.contextmanager
    def create(self, path: str) -> Iterator[BinaryIO]:
        target = self._locate(path)
        try:
            self._make_folder(target.parent)
            handle, draft = tempfile.mkstemp(_UNFINISHED, dir=target.parent)
            try:
                with os.fdopen(handle, "wb") as file:
                    yield file
                    file.flush()
                    os.fsync(handle)
                Path(draft).replace(target)
            finally:
                Path(draft).unlink(missing_ok=True)
            _sync(target.parent)
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                raise StorageFull(
                    f"The disk of {self._root} is full ({error.strerror}). Free some space, then resume the job."
                ) from None
            raise

    def open(self, path: str) -> BinaryIO:
        return self._locate(path).open("rb")

    def files(self, folder: str) -> list[str]:
        found = (Path(parent, name) for parent, _, names in os.walk(self._locate(folder)) for name in names)
        return sorted(file.relative_to(self._root).as_posix() for file in found if file.suffix != _UNFINISHED)

    def delete(self, path: str) -> None:
        self._locate(path).unlink(missing_ok=True)

    def clear(self, folder: str, keep: frozenset[str] = frozenset()) -> None:
        kept = {self._locate(path) for path in keep}
        for parent, _, names in os.walk(self._locate(folder), topdown=False):
            for file in {Path(parent, name) for name in names} - kept:
                file.unlink(missing_ok=True)
            with contextlib.suppress(OSError):  # it holds a kept file
                Path(parent).rmdir()

    def _locate(self, path: str) -> Path:
        relative = PurePosixPath(path)
        if relative.is_absolute() or ".." in relative.parts or not relative.parts:
            raise ValueError(f"{path!r} is not a path inside storage")
        return self._root / relative

    def _make_folder(self, folder: Path) -> None:
        """A new folder survives a power cut only once its parent is synced."""
        if not folder.is_dir():
            self._make_folder(folder.parent)
            folder.mkdir(mode=0o700, exist_ok=True)
            _sync(folder.parent)


def _sync(folder: Path) -> None:
    handle = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)
