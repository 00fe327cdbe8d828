"""How good scores are, under any weights of their rows. A figure is None where the rows cannot give it."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Metrics = dict[str, float | None]
Floats = NDArray[np.floating]
Measure = Callable[[Floats], Metrics]
"""Computes the metrics of some scored rows, given their weights."""

_CURVE_POINTS = 10


class Chances:
    """Scores for a yes or no. Sorting them once makes each further measurement cheap."""

    def __init__(self, labels: NDArray[np.bool_], logits: Floats) -> None:
        logits = logits.astype(np.float64)
        self._labels = labels
        self._ranks = np.unique(logits, return_inverse=True)[1]
        self._losses = np.logaddexp(0, np.where(labels, -logits, logits))
        self._chances = np.exp(-np.logaddexp(0, -logits))

    def measure(self, weights: Floats) -> Metrics:
        """`calibration` is the predicted share of yes over the observed one."""
        return {
            "auc": self.auc(weights),
            "log_loss": mean(self._losses, weights),
            "calibration": ratio(self._chances @ weights, self._labels @ weights),
        }

    def auc(self, weights: Floats) -> float | None:
        """The chance that a positive row outranks a negative one. A tie counts half."""
        positives = np.bincount(self._ranks, weights * self._labels)
        negatives = np.bincount(self._ranks, weights * ~self._labels)
        return ratio(positives @ (negatives.cumsum() - negatives / 2), positives.sum() * negatives.sum())

    def curve(self, weights: Floats) -> list[Metrics]:
        """The predicted and the observed share in each tenth of the rows, from the lowest scores up."""
        tenths = np.array_split(np.argsort(self._ranks, kind="stable"), _CURVE_POINTS)
        return [
            {"predicted": mean(self._chances[rows], weights[rows]), "observed": mean(self._labels[rows], weights[rows])}
            for rows in tenths
            if len(rows)
        ]


def mean(values: Floats | NDArray[np.bool_], weights: Floats) -> float | None:
    return ratio(values @ weights, weights.sum())


def ratio(part: float | np.generic | Floats, whole: float | np.generic | Floats) -> float | None:
    return float(np.divide(part, whole)) if whole else None
