"""A task's metrics over all events so far, in bounded memory. An AUC comes from a fine histogram of the scores."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from ninefold.evaluation.metrics import Metrics, ratio
from ninefold.jobs.online.learning.kernel import Array
from ninefold.nn.objectives import ConversionObjective, MulticlassObjective, Objective, RegressionObjective

_BINS, _REACH = 1 << 14, 16.0


class Running(nn.Module):
    sums: Tensor
    """The weight, and the weighted sums of what each task measures."""
    counts: Tensor
    """For each yes or no that is scored, the weight of each class in each bin of log odds."""

    def __init__(self, objective: Objective) -> None:
        super().__init__()
        self._objective = objective
        figures, scores, _ = self._terms(np.zeros((0, objective.outputs)), np.zeros(0))
        self.register_buffer("sums", torch.zeros(1 + len(figures), dtype=torch.float64))
        self.register_buffer("counts", torch.zeros(len(scores), 2, _BINS, dtype=torch.float64))

    def add(self, outputs: Array, labels: Array, weights: Array) -> None:
        if (unknown := np.isnan(labels)).any():
            outputs, labels, weights = outputs[~unknown], labels[~unknown], weights[~unknown]
        figures, scores, happened = self._terms(outputs, labels)
        self.sums.numpy()[:] += [weights.sum(), *((figure * weights).sum() for figure in figures)]
        for counts, score, yes in zip(self.counts.numpy(), scores, happened, strict=True):
            bins = ((score + _REACH) * (_BINS / 2 / _REACH)).clip(0, _BINS - 1).astype(np.intp)
            counts[:] += np.bincount(bins + _BINS * yes, weights, 2 * _BINS).reshape(2, _BINS)

    def metrics(self) -> Metrics:
        """Returns the metrics under the names that batch training gives them."""
        (weight, *sums), objective = self.sums.tolist(), self._objective
        # Without `@`, for which BLAS would wake threads that then spin beside the learner.
        aucs = [ratio((yes * (no.cumsum() - no / 2)).sum(), yes.sum() * no.sum()) for no, yes in self.counts.numpy()]
        if isinstance(objective, RegressionObjective):
            squared, absolute, predicted, labels, squares = sums
            spread, centre = squares - labels**2 / (weight or 1), weight * objective.mean / objective.deviation
            return {
                "rmse": ratio(objective.deviation * math.sqrt(squared), math.sqrt(weight)),
                "mae": ratio(objective.deviation * absolute, weight),
                "r2": 1 - squared / spread if spread > 0 else None,
                "calibration": ratio(predicted + centre, labels + centre),
            }
        if isinstance(objective, MulticlassObjective):
            (loss, right, sure), known = sums, [auc for auc in aucs if auc is not None]
            return {
                "accuracy": ratio(right, weight),
                "auc": ratio(sum(known), len(known)),
                "log_loss": ratio(loss, weight),
                "calibration": ratio(sure, right),
            }
        found: Metrics = {}
        for step, auc, loss, predicted, observed in zip(("", "conversion_"), aucs, *[iter(sums)] * 3, strict=False):
            found |= {f"{step}auc": auc, f"{step}log_loss": ratio(loss, weight)}
            found[f"{step}calibration"] = ratio(predicted, observed)
        return found

    def _terms(self, outputs: Array, labels: Array) -> tuple[list[Array], list[Array], list[Array]]:
        """Returns, for each event, what is summed, the scores that have an AUC, and whether their event happened."""
        objective = self._objective
        if isinstance(objective, RegressionObjective):
            predicted, labels = outputs[:, 0], (labels - objective.mean) / objective.deviation
            return [(predicted - labels) ** 2, np.abs(predicted - labels), predicted, labels, labels**2], [], []
        columns = list(objective.condense(torch.from_numpy(outputs), torch.from_numpy(labels)).numpy().T)
        if isinstance(objective, MulticlassObjective):
            odds = [chance - np.log1p(-np.exp(np.minimum(chance, -1e-12))) for chance in columns[3:]]
            return columns[:3], odds, [labels == number for number in range(len(odds))]
        steps = 2 if isinstance(objective, ConversionObjective) else 1
        happened, figures = [labels > step for step in range(steps)], []
        for score, yes in zip(columns, happened, strict=True):
            loss_if_no = np.maximum(score, 0) + np.log1p(np.exp(-np.abs(score)))
            figures += [loss_if_no - score * yes, np.exp(score - loss_if_no), yes]
        return figures, columns, happened
