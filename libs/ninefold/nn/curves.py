"""The lead's curves of training: the loss and the AUC of batches, each scored before it is learned."""

import numpy as np
import torch

from ninefold.evaluation.metrics import Floats
from ninefold.nn.fitting import LeadFit
from ninefold.stage.observer import Observer

_MOST_POINTS_AN_EPOCH, _LEAST_STEPS_A_POINT = 50, 24
_ROWS_A_POINT = 4096


class Curves:
    def __init__(self, observer: Observer, fit: LeadFit) -> None:
        self._observer, self._fit, steps = observer, fit, fit.schedule.steps_per_epoch
        self._points = min(max(steps // _LEAST_STEPS_A_POINT, 1), _MOST_POINTS_AN_EPOCH)
        self._batches = -(-_ROWS_A_POINT * fit.group.size // fit.schedule.batch_size)
        self._losses: list[float] = []
        self._scored: list[tuple[Floats, Floats]] = []

    def learned(self) -> None:
        """Call it after each step. A point's AUC is that of the last few thousand rows before it."""
        fit, steps = self._fit, self._fit.schedule.steps_per_epoch
        point = (fit.cursor.step - 1) * self._points // steps + 1
        left = -(-point * steps // self._points) - fit.cursor.step
        self._losses.append(fit.batch_loss * fit.group.size)
        if left < self._batches and fit.objective.has_auc:
            targets = fit.batch["targets"].copy()
            with torch.no_grad():
                condensed = fit.objective.condense(fit.outputs.cpu(), torch.from_numpy(targets[:, 0].copy()))
            self._scored.append((condensed.numpy(), targets))
        if not left:
            self.plot("training", float(np.mean(self._losses)), self._scored)
            self._losses, self._scored = [], []

    def plot(self, rows: str, loss: float, scored: list[tuple[Floats, Floats]]) -> None:
        """Each of `scored` is some condensed outputs, and their targets."""
        fit = self._fit
        epochs = fit.cursor.step / fit.schedule.steps_per_epoch
        self._observer.plot(f"{rows} loss", epochs, loss)
        if scored and fit.objective.has_auc:
            condensed, targets = map(np.concatenate, zip(*scored, strict=True))
            measure = fit.objective.measure(condensed, targets[:, 0])
            self._observer.plot(f"{rows} auc", epochs, measure(targets[:, 1].astype(np.float64))["auc"])
