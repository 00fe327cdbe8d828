"""What the matcher tells its own party: what became of each row, and why so few may have matched."""

import contextlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ninefold.errors import InputError
from ninefold.tables.labels import read_labels
from ninefold.tables.origin import counted
from ninefold.tables.shapes import Shape, Shapes, in_words
from ninefold_matcher.demands import Demands
from ninefold_matcher.rows import Rows


def not_data(demands: Demands) -> dict[str, int]:
    return {"not_data": demands.reader.not_data} if demands.reader.not_data else {}


def account(rows: Rows, matched: NDArray[np.int64], left_out: dict[str, int], demands: Demands) -> dict[str, Any]:
    """Each row that was read is used, or skipped for one reason. `left_out` counts those not offered for matching."""
    read, skipped = len(rows) + demands.reader.not_data, not_data(demands)
    used = np.zeros(len(rows), np.bool_)
    used[matched] = True
    if demands.scores and demands.leads:
        used[:] = True
    elif not demands.alone:
        skipped |= left_out | {"unmatched": read - sum(left_out.values()) - int(used.sum())}
    if rows.labels is not None:
        unlabelled = used & np.isnan(rows.labels)
        skipped["no_label"] = int(unlabelled.sum())
        used &= ~unlabelled
    return {"rows": read, "used": int(used.sum()), "skipped": skipped}


def label_rates(rows: Rows, matched: NDArray[np.int64], demands: Demands) -> dict[str, dict[str, float | None]]:
    """At a lead with a binary label: its rate among the matched rows and the others, which shows a biased match."""
    labels, name = rows.labels, rows.label_column
    if labels is None and name is not None and demands.leads:
        with contextlib.suppress(InputError):  # a match asks nothing of a label
            labels = read_labels(rows.table[name], name, demands.options, demands.origin)
    if labels is None:
        return {}
    parts = {"matched": labels[matched], "unmatched": np.delete(labels, matched)}
    known = {which: part[~np.isnan(part)] for which, part in parts.items()}
    return {
        "label_rate": {which: float(part.mean(dtype=float)) if len(part) else None for which, part in known.items()}
    }


def explain_none_in_window(shared: int, demands: Demands) -> str:
    return (
        f"The parties share {counted(shared, 'ID')}, but no row lies within the window. Check that the lead has the "
        f"later events, and the zone and the unit of {demands.origin.key('time')}."
    )


def explain_few(rows: Rows, matched: int, demands: Demands) -> tuple[dict[str, list[Shape]], str]:
    """The shapes of each kind of ID, and a warning that puts them in words."""
    origin, shapes = demands.origin, {kind: Shapes() for kind in rows.keys}
    if rows.ids.null_count == len(rows):
        return {}, f"No rows matched: {origin.file} has no row with an ID. Check the file, and {origin.key('id')}."
    for kind, key in rows.keys.items():
        shapes[kind].add(key)
    common = {kind: found.most_common() for kind, found in shapes.items()}
    few = f"Only {counted(matched, 'row')}" if matched else "No rows"
    words = (
        f"Its {(kind + ' ') * (kind != 'id')}IDs are: {in_words(found) or 'none'}. " for kind, found in common.items()
    )
    return common, (
        f"{few} of {origin.file} matched. {''.join(words)}Compare that with the other party's report, and check "
        f"{origin.key('id')}: case and leading zeros count."
    )
