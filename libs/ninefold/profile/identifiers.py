"""The IDs' part of a profile."""

import tempfile
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from ninefold.plurals import counted
from ninefold.profile.findings import IdProfile, Profile
from ninefold.profile.repeats import Repeats
from ninefold.tables.ids import id_text, rounded, rounding_message
from ninefold.tables.keys import key_of, unreadable
from ninefold.tables.origin import at_rows
from ninefold.tables.reader import Reader
from ninefold.tables.shapes import Shapes

_SIGNS = {
    "end in .0, as if they had passed through a float, and will not match the same digits without it": r"\d\.0+$",
    "have 16 or more digits of which all after the 15th are zeros, as if a spreadsheet had rounded them": (
        r"^[1-9]\d{14}0+$"
    ),
    'are wrapped in ="…" or start with an apostrophe, as for a spreadsheet': r"""^=".*"$|^'\d+$""",
    "hold an invisible or a replacement character": r"[\p{C}\x{FFFD}]",
    "are a spreadsheet's error, or a word for no value that will be matched like any ID": (
        r"^(?:#[A-Z/0]+[!?]?|(?i:null|none|nan|n/a|undefined|unknown))$"
    ),
}
_ROUNDED_TO_ZEROS = list(_SIGNS)[1]


class IdTally:
    """Counts what a profile says of one kind of ID."""

    def __init__(self, reader: Reader, kind: str, scratch: Path) -> None:
        self._reader = reader
        self._kind = kind
        self._repeats, self._shapes = Repeats(Path(tempfile.mkdtemp(dir=scratch))), Shapes()
        self._rows = self._missing = self._long = 0
        self._rounded: dict[str, tuple[int, int]] = {}
        """For each column, how many rows have a rounded ID, and the first such row."""
        self._signs: Counter[str] = Counter()

    def add(self, batch: pa.RecordBatch) -> None:
        options, origin = self._reader.options, self._reader.origin
        parts = {name: id_text(batch[name], name, origin) for name in options.id_kinds[self._kind]}
        for name, ids in parts.items():
            if (lost := rounded(batch[name], ids, name, options)).any():
                count, first = self._rounded.get(name, (0, self._rows + int(lost.argmax()) + 1))
                self._rounded[name] = count + int(lost.sum()), first
            odd = ids.filter(pc.match_substring_regex(ids, "|".join(_SIGNS.values())))
            self._signs.update({sign: _count(pc.match_substring_regex(odd, form)) for sign, form in _SIGNS.items()})
            self._long += _count(pc.and_(pc.greater(pc.binary_length(ids), 15), pc.ascii_is_decimal(ids)))
        key = key_of(self._kind, parts, options, origin)
        self._signs["cannot be phone numbers, and count as missing"] += unreadable(self._kind, parts, key)
        self._rows += len(key)
        self._missing += key.null_count
        self._repeats.add(key)
        self._shapes.add(key)

    def conclude(self, profile: Profile) -> None:
        origin, (distinct, repeated) = self._reader.origin, self._repeats.counts()
        signs = {sign: count for sign, count in self._signs.items() if count}
        if signs.get(_ROUNDED_TO_ZEROS, 0) <= max(self._long / 2, 1):  # a tenth of sound IDs end in a zero
            signs.pop(_ROUNDED_TO_ZEROS, None)
        profile.ids[self._kind] = IdProfile(
            missing=self._missing,
            distinct=distinct,
            repeated=repeated,
            damaged=sum(count for count, _ in self._rounded.values()) + sum(signs.values()),
            shapes=self._shapes.most_common(),
        )
        for name, rows in self._rounded.items():
            profile.problems.append(
                rounding_message(name, self._reader.schema.field(name).type, at_rows(*rows), origin)
            )
        noun = "ID" if self._kind == "id" else f"{self._kind} ID"
        profile.warnings += [f"On {counted(count, 'row')}, {noun}s {sign}." for sign, count in signs.items()]
        if repeated and self._reader.options.duplicates is None:
            profile.warnings.append(
                f"{counted(repeated, noun)} {'is' if repeated == 1 else 'are'} repeated. That is fine at a lead. "
                "At a partner, rows of one ID that differ need `duplicates`, or a window."
            )


def _count(marks: pa.Array) -> int:
    return int(pc.sum(marks, min_count=0).as_py())
