"""One partner's entries, as the lead's replica searches them. They lie in nameless scratch, still under their pads."""

import tempfile
from collections.abc import Sequence

import numpy as np

from ninefold.models import entry_blocks
from ninefold.models.lookup import Integers
from ninefold.psi import lookup
from ninefold.storage.base import Storage
from ninefold.tables.directory import mapped


class EntryTable:
    def __init__(self, storage: Storage, paths: list[str], salt: str, words: int) -> None:
        self._salt = salt.encode()
        with tempfile.TemporaryFile() as tags, tempfile.TemporaryFile() as padded:
            for path in paths:
                entries = entry_blocks.load(storage, path)
                tags.write(entries["tag"].tobytes())
                padded.write(entries["words"].tobytes())
            self._tags = np.frombuffer(mapped(tags) if tags.tell() else b"", lookup.TAG)
            self._padded = np.frombuffer(mapped(padded) if padded.tell() else b"", "<i8").reshape(-1, words)

    def open(self, outputs: Sequence[Sequence[bytes]]) -> tuple[list[int], Integers]:
        """Each person has an output for each kind of ID, and the first that has an entry counts.

        Returns the indices of the people who have one, and its words.
        """
        if not (outputs and len(self._tags)):
            return [], self._padded[:0]
        wanted = lookup.tags_of(output for own in outputs for output in own).reshape(len(outputs), -1)
        places = self._tags.searchsorted(wanted).clip(max=len(self._tags) - 1)
        has = self._tags[places] == wanted
        people = np.flatnonzero(has.any(1))
        kinds = has[people].argmax(1)
        found = (outputs[person][kind] for person, kind in zip(people.tolist(), kinds.tolist(), strict=True))
        pads = lookup.pads_of(found, self._salt, self._padded.shape[1])
        return people.tolist(), self._padded[places[people, kinds]] - pads
