"""What every storage promises. tests/storage/test_contract.py holds each implementation to it.

Paths are relative, with `/` between their parts. Calls block: a service makes them in a thread.
"""

from contextlib import AbstractContextManager
from typing import BinaryIO, Protocol


class Storage(Protocol):
    def create(self, path: str) -> AbstractContextManager[BinaryIO]:
        """Writes a file, which appears whole and synced when the context ends, or not at all.

        Raises `StorageFull` if there is no room. A file that was at `path` is then unchanged.
        """

    def open(self, path: str) -> BinaryIO:
        """Opens a file for reading and seeking, or raises FileNotFoundError."""

    def files(self, folder: str) -> list[str]:
        """The sorted paths of all whole files below a folder, which need not exist."""

    def delete(self, path: str) -> None:
        """Removes a file, if it is there."""

    def clear(self, folder: str, keep: frozenset[str] = frozenset()) -> None:
        """Removes all below a folder but the files in `keep`, including what a crashed writer left."""
