"""Whether a version is promoted: by the scores that its latest events got before they were learned.

Under `dp` it sees only the randomised labels, since partners learn its verdicts.
"""

import math
from typing import NamedTuple

import numpy as np
import torch

from ninefold.evaluation.metrics import Chances
from ninefold.jobs.online.learning.kernel import Array
from ninefold.jobs.online.learning.learner import Bias
from ninefold.jobs.online.learning.state import Noted, Ring
from ninefold.nn.network import Design
from ninefold.nn.objectives import OBJECTIVES
from ninefold.protection.dp.labels import Response

FEWEST_EVENTS = 200
_USUAL_EVENTS, _MOST_EVENTS, _HELD_EVENTS = 2000, 40_000, 50_000
"""The baseline warms up on the events that are held and not judged."""
_HELD_OUTPUTS = 1 << 21
_STANDARD_ERRORS = 2


class PromotionVerdict(NamedTuple):
    passed: bool
    reason: str
    events: int
    auc: float | None = None
    loss: float | None = None
    baseline_loss: float | None = None


class PromotionGate(Noted):
    noted = ("unjudged",)

    def __init__(self, design: Design, response: Response | None, least_auc: float) -> None:
        super().__init__()
        self._design, self._response, self._least_auc, self.unjudged = design, response, least_auc, 0
        rows = min(_HELD_EVENTS, max(_HELD_OUTPUTS // design.outputs, _USUAL_EVENTS))
        self.names, self.ring = Ring(rows, 1, torch.int64), Ring(rows, 3 + design.outputs)

    def watch(self, names: Array, targets: Array, outputs: Array) -> None:
        """Takes corrections too, since the baseline learns them as the model does. An event's last label counts."""
        self.names.add(names.view(np.int64)[:, None])
        self.ring.add(targets, outputs)
        self.unjudged += len(targets)

    def judge(self) -> PromotionVerdict:
        """Judges the events since the last verdict that could be reached, or a few thousand if those are fewer."""
        rows, names = self.ring.latest().astype(np.float64), self.names.latest()[:, 0]
        averaged = np.zeros((len(rows), self._design.outputs))
        Bias(self._design, self._response.replaced if self._response else 0.0).learn(rows[:, :3].copy(), averaged)
        first, last = np.unique(names, return_index=True)[1], np.unique(names[::-1], return_index=True)[1]
        rows[first, 0] = rows[::-1][last, 0]
        judged = np.sort(first[~np.isnan(rows[first, 0]) & (rows[first, 1] > 0) & np.isnan(rows[first, 2])])
        recent = int((judged >= len(rows) - min(self.unjudged, _MOST_EVENTS)).sum())
        judged = judged[-max(recent, _USUAL_EVENTS) :]
        labels, weights, scores = rows[judged, 0], rows[judged, 1], rows[judged, 3]
        if len(labels) < FEWEST_EVENTS:
            return PromotionVerdict(
                False, f"fewer than {FEWEST_EVENTS} events with a label have been scored", len(labels)
            )
        ranked = self._design.settings.task in ("binary", "ctr_cvr")
        auc = Chances(labels > 0, scores).auc(weights) if ranked else None
        if labels.min() == labels.max() or (ranked and auc is None):
            return PromotionVerdict(False, "the latest events all have the same label", len(labels))
        self.unjudged, weights = 0, weights / weights.sum()
        losses, baseline = (self._losses(outputs[judged], labels) for outputs in (rows[:, 3:], averaged))
        figures = len(labels), auc, float(losses @ weights), float(baseline @ weights)
        gap = float((losses - baseline) @ weights)
        if gap > _STANDARD_ERRORS * math.sqrt(np.square((losses - baseline - gap) * weights).sum()):
            return PromotionVerdict(False, "its loss is above that of a moving average of the labels", *figures)
        if auc is not None and auc < self._least_auc:
            return PromotionVerdict(False, "its AUC is below `min_auc`", *figures)
        return PromotionVerdict(True, "it passed the gate", *figures)

    def _losses(self, outputs: Array, labels: Array) -> Array:
        objective = OBJECTIVES[self._design.settings.task]()
        said = torch.from_numpy(outputs), torch.from_numpy(labels)
        losses = self._response.losses(objective.log_chances(*said)) if self._response else objective.losses(*said)
        return losses.double().numpy()
