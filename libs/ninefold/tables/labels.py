"""The two columns that steer training: the label, and the split."""

import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ninefold.errors import InputError
from ninefold.spec.table import TableOptions
from ninefold.tables.origin import Origin
from ninefold.tables.snapshot import TEST, TRAIN, VALIDATION
from ninefold.tables.values.booleans import MEANINGS, are_booleans
from ninefold.tables.values.missing import CERTAIN, USUAL, cleaned
from ninefold.tables.values.text import Column, has_text

Labels = NDArray[np.float32]

MOST_CLASSES = 1000
_SPLITS = {"train": TRAIN, "val": VALIDATION, "valid": VALIDATION, "validation": VALIDATION, "test": TEST}


def as_numbers(text: Column, meanings: dict[str, float]) -> Labels:
    """Returns the number that each cell stands for, or NaN where the cell is missing."""
    indices = pc.index_in(text, pa.array(meanings.keys(), pa.string()))
    labels: Labels = pc.take(pa.array(meanings.values(), pa.float32()), indices).to_numpy(False)
    return labels


def label_text(column: Column, name: str, options: TableOptions, origin: Origin) -> Column:
    return _text(column, name, "label", origin, CERTAIN if options.missing is None else options.missing)


def label_meanings(
    spellings: Iterable[str], name: str, options: TableOptions, origin: Origin, *, fewest: int = 2
) -> dict[str, float]:
    """Maps each spelling in a label's text to 1 or 0, leaving out those that say that there is no label.

    `fewest` is the least number of classes to accept. A lone class is the positive one, unless it is a word for no or
    for a missing value, or `positive` names another.
    """
    classes = {spelling: class_name(spelling) for spelling in spellings}
    positive = options.positive and class_name(unicodedata.normalize("NFC", options.positive.strip()))
    known = {spelling: name for spelling, name in classes.items() if name == positive or name not in USUAL}
    lacks_positive = fewest < 2 and bool(positive) and positive not in known.values()
    if (
        options.missing is None
        and known
        and (len({*known.values()}) > 1 or are_booleans(known.values()) or lacks_positive)
    ):
        classes = known
    if are_booleans([*classes.values(), *filter(None, [positive])]):
        classes = {spelling: str(MEANINGS[name]) for spelling, name in classes.items()}
        positive = str(MEANINGS[positive or "true"])

    found = set(classes.values())
    if fewest <= len(found) < 2:
        if positive is None and not found <= {*USUAL}:  # as with two classes, or the failure would tell them apart
            raise InputError(
                f"{origin.column(name)}, the label, has a class that is not 0/1, yes/no or true/false. "
                f"Set {origin.key('positive')} to the one to predict."
            )
        return {text: float(one == positive) for text, one in classes.items()}
    if len(found) != 2:
        many = f"has {len(found):,} classes" if len(found) < MOST_CLASSES else "has very many classes"
        what = {0: "is empty on every row", 1: "has only one class"}.get(len(found), many)
        raise InputError(
            f"{origin.column(name)}, the label, {what}, and a binary task needs exactly two classes. "
            f"Check the data and {origin.key('label')}, or set `task` under [train]."
        )
    if positive is None:
        raise InputError(
            f"{origin.column(name)}, the label, has two classes that are not 0/1, yes/no or true/false. "
            f"Set {origin.key('positive')} to the one to predict."
        )
    if positive not in found:
        raise InputError(
            f"{origin.column(name)}, the label, never has the value of `positive`. "
            f"Set {origin.key('positive')} to one of its two classes."
        )
    return {spelling: float(name == positive) for spelling, name in classes.items()}


def read_splits(
    column: Column, name: str, labels: Labels, origin: Origin, unused: int | None = None
) -> NDArray[np.int8]:
    """Returns TRAIN, VALIDATION or TEST for each row.

    A row without a label needs no split. With `unused`, any cell may be empty or "none", and then gets that value.
    """
    text = pc.ascii_lower(_text(column, name, "split", origin, CERTAIN if unused is None else USUAL))
    indices = pc.index_in(text, pa.array(list(_SPLITS)))
    if unused is not None:
        indices = pc.if_else(text.is_null(), len(_SPLITS), indices)
    if (unknown := indices.is_null().to_numpy(False) & ~np.isnan(labels)).any():
        raise InputError(
            f"{origin.column(name)}, the split, is not train, val or test {origin.on_rows(unknown)}. "
            f"Correct those cells, or remove {origin.key('split')} for a random holdout."
        )
    splits: NDArray[np.int8] = np.array([*_SPLITS.values(), unused or 0], np.int8)[indices.fill_null(0).to_numpy()]
    return splits


def count_training(splits: NDArray[np.int8], labels: Labels) -> int:
    return int(np.count_nonzero((splits == TRAIN) & ~np.isnan(labels)))


def require_training(count: int, name: str, origin: Origin) -> None:
    if not count:
        raise InputError(
            f"{origin.column(name)}, the split, marks no labelled row as train. "
            f"Mark some, or remove {origin.key('split')} for a random holdout."
        )


def _text(column: Column, name: str, key: str, origin: Origin, missing: Iterable[str]) -> Column:
    if not has_text(column.type):
        raise InputError(
            f"{origin.column(name)} holds {column.type}, which cannot be a {key}. Change {origin.key(key)}."
        )
    return cleaned(column, missing)


def class_name(text: str) -> str:
    """Gives all spellings of a class one name: Yes is yes, and 1.0 and +1 are 1."""
    whole = re.fullmatch(r"\+?(-?[0-9]+)([.,]0*)?", text)
    return whole[1] if whole else text.casefold()
