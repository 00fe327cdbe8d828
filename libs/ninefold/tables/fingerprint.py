"""Notices that a user's file has changed, without reading it. Cheap to import: services use it too."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ninefold.errors import InputError


def fingerprint(path: str) -> str:
    """Text that changes when the file is written. Raises InputError if there is no such file."""
    try:
        status = Path(path).stat()
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{path} does not exist. Check the data set's path.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    return f"{status.st_size}:{status.st_mtime_ns}"


@contextmanager
def unchanged(path: str, before: str) -> Iterator[None]:
    """Fails if the fingerprint differs at the end. That error replaces any other, which a change would explain."""
    try:
        yield
    finally:
        if fingerprint(path) != before:
            raise InputError(f"{path} changed while it was being read. Run the job again once the file is complete.")
