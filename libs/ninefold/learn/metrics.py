"""How good binary scores are. A figure is None where the rows cannot give it."""

import numpy as np
from numpy.typing import NDArray

from ninefold.learn.sampling import has_both_classes

Metrics = dict[str, float | None]


def measure(labels: NDArray[np.float32], logits: NDArray[np.float32]) -> Metrics:
    return {
        "auc": auc(labels, logits) if has_both_classes(labels) else None,
        "log_loss": log_loss(labels, logits) if len(labels) else None,
    }


def auc(labels: NDArray[np.float32], logits: NDArray[np.float32]) -> float:
    """The chance that a positive row outranks a negative one. A tie counts half."""
    negatives, positives = np.sort(logits[labels == 0]), logits[labels == 1]
    halves = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return float(halves.mean() / (2 * len(negatives)))


def log_loss(labels: NDArray[np.float32], logits: NDArray[np.float32]) -> float:
    return float(np.logaddexp(0, np.where(labels == 1, -logits, logits).astype(np.float64)).mean())
