"""The ID column's part of a profile."""

from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from ninefold.tables.ids import id_text, rounded, rounding_message
from ninefold.tables.origin import at_rows, counted
from ninefold.tables.profile.findings import IdProfile, Profile
from ninefold.tables.profile.repeats import Repeats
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
    def __init__(self, reader: Reader, name: str, scratch: Path) -> None:
        self._reader = reader
        self._name = name
        self._repeats, self._shapes = Repeats(scratch), Shapes()
        self._rows = self._missing = self._rounded = self._first_rounded = self._long = 0
        self._signs = dict.fromkeys(_SIGNS, 0)

    def add(self, batch: pa.RecordBatch) -> None:
        ids = id_text(batch[self._name], self._name, self._reader.origin)
        if (lost := rounded(batch[self._name], ids, self._reader.options)).any():
            self._rounded += int(lost.sum())
            self._first_rounded = self._first_rounded or self._rows + int(lost.argmax()) + 1
        odd = ids.filter(pc.match_substring_regex(ids, "|".join(_SIGNS.values())))
        for sign, pattern in _SIGNS.items():
            self._signs[sign] += _count(pc.match_substring_regex(odd, pattern))
        self._long += _count(pc.and_(pc.greater(pc.binary_length(ids), 15), pc.ascii_is_decimal(ids)))
        self._rows += len(ids)
        self._missing += ids.null_count
        self._repeats.add(ids)
        self._shapes.add(ids)

    def conclude(self, profile: Profile) -> None:
        origin, (distinct, repeated) = self._reader.origin, self._repeats.counts()
        signs = {sign: count for sign, count in self._signs.items() if count}
        if signs.get(_ROUNDED_TO_ZEROS, 0) <= max(self._long / 2, 1):  # a tenth of sound IDs end in a zero
            signs.pop(_ROUNDED_TO_ZEROS, None)
        profile.ids = IdProfile(
            missing=self._missing,
            distinct=distinct,
            repeated=repeated,
            damaged=self._rounded + sum(signs.values()),
            shapes=self._shapes.most_common(),
        )
        if self._rounded:
            rows = at_rows(self._rounded, self._first_rounded)
            profile.problems.append(
                rounding_message(self._name, self._reader.schema.field(self._name).type, rows, origin)
            )
        profile.warnings += [f"On {counted(count, 'row')}, IDs {sign}." for sign, count in signs.items()]
        if repeated and self._reader.options.duplicates is None:
            profile.warnings.append(
                f"{counted(repeated, 'ID')} {'is' if repeated == 1 else 'are'} repeated. That is fine at a lead. "
                "At a partner, rows of one ID that differ need `duplicates`."
            )


def _count(marks: pa.Array) -> int:
    return int(pc.sum(marks, min_count=0).as_py())
