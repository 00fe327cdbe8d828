"""The files in which the lead keeps a partner's entries for look-ups. Together they are in the order of the tags.

A file has a first line, the number of words in an entry as one word, and then each entry's tag and padded words.
"""

from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from ninefold.errors import NinefoldError
from ninefold.psi.lookup import TAG
from ninefold.storage.base import Storage

_MAGIC = b"ninefold look-up entries 1\n"

Entries = NDArray[np.void]


def save(storage: Storage, path: str, tags: NDArray[np.bytes_], words: NDArray[np.int64]) -> None:
    entries = np.empty(len(tags), _entry(words.shape[1]))
    entries["tag"], entries["words"] = tags, words
    with storage.create(path) as file:
        file.write(_MAGIC + words.shape[1].to_bytes(8, "little"))
        file.write(entries.tobytes())


def load(storage: Storage, path: str, most: int | None = None) -> Entries:
    with storage.open(path) as file:
        entry = _read_header(file, path)
        return np.frombuffer(file.read(-1 if most is None else most * entry.itemsize), entry)


def delete(storage: Storage, paths: list[str], joined_tags: bytes) -> int:
    """Rewrites the files that have any of these tags, and counts the deleted entries. It is safe to repeat."""
    tags, deleted = np.frombuffer(joined_tags, TAG, len(joined_tags) // TAG.itemsize), 0
    for path in reversed(paths):
        if len(tags) and len(first := load(storage, path, 1)) and (own := tags >= first["tag"][0]).any():
            entries = load(storage, path)
            if len(kept := entries[~np.isin(entries["tag"], tags[own])]) < len(entries):
                save(storage, path, kept["tag"], kept["words"])
            tags, deleted = tags[~own], deleted + len(entries) - len(kept)
    return deleted


def _entry(words: int) -> np.dtype[np.void]:
    return np.dtype([("tag", TAG), ("words", "<i8", (words,))])


def _read_header(file: BinaryIO, path: str) -> np.dtype[np.void]:
    if file.read(len(_MAGIC)) != _MAGIC:
        raise NinefoldError(f"{path} was stored by a later release of Ninefold. Upgrade.")
    return _entry(int.from_bytes(file.read(8), "little"))
