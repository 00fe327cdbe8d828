"""The ways in which people write yes and no."""

from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from ninefold.tables.values.text import Column

_WORDS = "false/true no/yes off/on falsch/wahr nein/ja faux/vrai non/oui falso/verdadero no/sí não/sim 否/是"
_DIGITS = "0/1 0.0/1.0 0,0/1,0"
_LETTERS = "n/y", "f/t"


def _meanings(*pairs: str) -> dict[str, bool]:
    return {word: bool(side) for pair in " ".join(pairs).split() for side, word in enumerate(pair.split("/"))}


MEANINGS = _meanings(_WORDS, _DIGITS, *_LETTERS)
"""The meaning of each spelling, in lower case."""


def are_booleans(spellings: Iterable[str]) -> bool:
    """Letters must be of one pair, since N and F together are more likely two codes than two ways to say no."""
    found = set(spellings)
    return any(found <= _meanings(_WORDS, _DIGITS, letters).keys() for letters in _LETTERS)


def parse(text: Column) -> Column:
    """Returns 1.0 for yes, 0.0 for no, and null for any other text."""
    indices = pc.index_in(pc.utf8_lower(text), pa.array(MEANINGS.keys(), pa.string()))
    return pc.take(pa.array(map(float, MEANINGS.values()), pa.float64()), indices)
