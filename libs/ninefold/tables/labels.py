"""The two columns that steer training: the label, and the split."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ninefold.errors import InputError
from ninefold.tables.origin import Origin, on_rows
from ninefold.tables.snapshot import TEST, TRAIN, VALIDATION
from ninefold.tables.text import cleaned, each_distinct, has_text

_POSITIVE_OF = {frozenset(pair): pair[1] for pair in [("0", "1"), ("no", "yes"), ("false", "true")]}
_SPLITS = {"train": TRAIN, "val": VALIDATION, "valid": VALIDATION, "validation": VALIDATION, "test": TEST}


def read_labels(table: pa.Table, name: str, positive: str | None, origin: Origin) -> NDArray[np.float32]:
    """0, 1, or NaN where the cell is empty."""
    classes = each_distinct(_text(table, name, "label", origin), _class_name)
    found = frozenset(pc.unique(classes).drop_null().to_pylist())
    if len(found) != 2:
        what = {0: "is empty on every row", 1: "has only one class"}.get(len(found), f"has {len(found):,} classes")
        raise InputError(
            f"{origin.column(name)}, the label, {what}, and training needs exactly two classes. "
            f"Check the data, and {origin.key('label')}."
        )
    if positive is not None:
        chosen = _class_name(cleaned(pa.chunked_array([[positive]]))[0].as_py() or "")
        if chosen not in found:
            raise InputError(
                f"{origin.column(name)}, the label, never has the value of `positive`. "
                f"Set {origin.key('positive')} to one of its two classes."
            )
    elif found in _POSITIVE_OF:
        chosen = _POSITIVE_OF[found]
    else:
        raise InputError(
            f"{origin.column(name)}, the label, has two classes that are not 0/1, yes/no or true/false. "
            f"Set {origin.key('positive')} to the one to predict."
        )
    labels: NDArray[np.float32] = pc.equal(classes, chosen).cast(pa.float32()).fill_null(np.nan).to_numpy()
    return labels


def read_splits(table: pa.Table, name: str, labels: NDArray[np.float32], origin: Origin) -> NDArray[np.int8]:
    """TRAIN, VALIDATION or TEST. A row without a label needs no split."""
    text = pc.ascii_lower(_text(table, name, "split", origin))
    places = pc.index_in(text, pa.array(list(_SPLITS)))
    labelled = ~np.isnan(labels)
    if (unknown := places.is_null().to_numpy() & labelled).any():
        raise InputError(
            f"{origin.column(name)}, the split, is not train, val or test {on_rows(unknown)}. "
            f"Correct those cells, or remove {origin.key('split')} for a random holdout."
        )
    splits: NDArray[np.int8] = np.array(list(_SPLITS.values()), np.int8)[places.fill_null(0).to_numpy()]
    if not (splits[labelled] == TRAIN).any():
        raise InputError(
            f"{origin.column(name)}, the split, marks no labelled row as train. "
            f"Mark some, or remove {origin.key('split')} for a random holdout."
        )
    return splits


def _text(table: pa.Table, name: str, key: str, origin: Origin) -> pa.ChunkedArray:
    if not has_text(table[name].type):
        raise InputError(
            f"{origin.column(name)} holds {table[name].type}, which cannot be a {key}. Change {origin.key(key)}."
        )
    return cleaned(table[name])


def _class_name(text: str) -> str:
    """Yes is yes, and 1.0 and +1 are 1."""
    whole = re.fullmatch(r"\+?(-?[0-9]+)(\.0*)?", text)
    return whole[1] if whole else text.casefold()
