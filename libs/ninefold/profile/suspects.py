"""Features that are probably a mistake: another ID, or the label in disguise."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ninefold.evaluation.metrics import Chances
from ninefold.tables.column_type import ColumnType

FEWEST_ROWS = 20
FEWEST_OF_A_CLASS = 8
LEAKING_AUC = 0.98
_FOLDS = 5


def looks_like_an_id(feature: pa.Array, found: ColumnType, rows: int) -> bool:
    """Nearly every value of an ID differs. Whole numbers must also be dense, or equally long, which amounts are not."""
    values = feature.drop_null()
    if (
        found.name not in ("text", "integer")
        or len(values) < FEWEST_ROWS
        or len(pc.unique(values)) < 0.98 * len(values)
    ):
        return False
    if values.type == pa.string():
        return True
    least, most = pc.min_max(values).as_py().values()
    return bool(least >= 0 and (most - least < 2 * rows or 1e7 <= least <= most < 10 * least))


def predictiveness(feature: pa.Array, labels: NDArray[np.float32]) -> float | None:
    """The AUC of this column alone: by its order, or by how its values, a gap included, did on other rows."""
    known = ~np.isnan(labels)
    feature, labels = feature.filter(known), labels[known]
    if min(labels.sum(), len(labels) - labels.sum()) < FEWEST_OF_A_CLASS:
        return None
    if feature.type == pa.string():
        return _by_value(feature, labels)
    numbers = feature.fill_null(-np.inf).to_numpy()
    ranked = _auc(labels, numbers)
    return max(ranked, 1 - ranked, _by_value(feature, labels), _by_value(feature.is_null(), labels))


def _by_value(feature: pa.Array, labels: NDArray[np.float32]) -> float:
    codes = pc.dictionary_encode(feature, null_encoding="encode").indices.to_numpy()
    folds = np.empty(len(labels), np.int64)
    folds[np.argsort(labels, kind="stable")] = np.arange(len(labels)) % _FOLDS
    scores = np.empty(len(labels), np.float32)
    for fold in range(_FOLDS):
        rest = folds != fold
        positives, rows = (np.bincount(codes[rest], weights, codes.max() + 1) for weights in (labels[rest], None))
        scores[~rest] = ((positives + labels.mean()) / (rows + 1))[codes[~rest]]
    return _auc(labels, scores)


def _auc(labels: NDArray[np.float32], scores: NDArray[np.floating]) -> float:
    return Chances(labels == 1, scores).auc(np.ones(len(labels))) or 0.0
