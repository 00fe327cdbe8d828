"""Tells of which kind a request's `id` is. A look-up that tried it as each kind could find a stranger."""

import re
import string

from ninefold.errors import InputError
from ninefold.tables.keys import is_rewritten
from ninefold.tables.values.text import Column

_PHONE = re.compile(r"[+(]?[0-9][0-9 ()./-]{6,}")
_CLASSES = str.maketrans(string.digits + string.ascii_letters, "9" * 10 + "a" * 26 + "A" * 26)


class BareIds:
    def __init__(self, kinds: dict[str, list[str]], samples: dict[str, Column]) -> None:
        """`kinds` has each kind's columns, and `samples` some of its keys."""
        self._kinds = kinds
        self._shapes = {
            kind: {key.translate(_CLASSES) for key in samples[kind].drop_null().to_pylist()}
            if kind in samples
            else set()
            for kind, names in kinds.items()
            if len(names) > 1 or not is_rewritten(kind, names)
        }
        """How the IDs of each kind but `email` and `phone` are written, such as "A-999"."""

    def kind_of(self, given: str) -> str | None:
        """Raises InputError if the ID could be of several kinds."""
        kinds, shape = self._kinds, given.translate(_CLASSES)
        if "email" in kinds and "@" in given:
            return "email"
        alike = [kind for kind, shapes in self._shapes.items() if shape in shapes]
        rules_out_others = not alike and (given[0] in "+(" or all(self._shapes.values()))
        if "phone" in kinds and rules_out_others and _PHONE.fullmatch(given):
            return "phone"
        possible = alike or [kind for kind in self._shapes if ("|" in given) == (len(kinds[kind]) > 1)]
        if len(possible := [kind for kind in possible if "id" in (kind, *kinds[kind])] or possible) > 1:
            keys = " or ".join(f'"{kind}"' for kind in possible)
            raise InputError(f"A row's `id` could be of several kinds. Give it as {keys}.")
        return next(iter(possible), None)
