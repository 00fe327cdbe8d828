"""Whether a version is promoted: by the scores that its latest events got before they were learned.

Under `dp` it sees only the randomised labels, since partners learn its verdicts.
"""

import math
from typing import NamedTuple

import numpy as np

from ninefold.learn.metrics import Chances
from ninefold.learn.network import Design
from ninefold.learn.online.kernel import Array
from ninefold.learn.online.learner import Bias, Learned
from ninefold.learn.online.state import Noted, Ring

FEWEST_EVENTS = 200
_USUAL_EVENTS, _MOST_EVENTS, _HELD_EVENTS = 2000, 40_000, 50_000
"""The baseline warms up on those that are held and not judged."""
_STANDARD_ERRORS = 2


class Verdict(NamedTuple):
    passed: bool
    reason: str
    events: int
    auc: float | None = None
    loss: float | None = None
    baseline_loss: float | None = None


class Gate(Noted):
    noted = ("unjudged",)

    def __init__(self, design: Design, replaced: float, least_auc: float) -> None:
        super().__init__()
        self._design, self._replaced, self._least_auc, self.unjudged = design, replaced, least_auc, 0
        self.ring = Ring(_HELD_EVENTS, 5)

    def watch(self, targets: Array, learned: Learned) -> None:
        """Corrections too, which the baseline learns as the model does."""
        self.ring.add(targets, learned.outputs[:, :1], learned.losses[:, None])
        self.unjudged += len(targets)

    def judge(self) -> Verdict:
        """On the events since the last verdict that could be reached, or a few thousand if those are fewer."""
        rows = self.ring.latest().astype(np.float64)
        outputs = np.zeros((len(rows), self._design.outputs))
        _, baseline = Bias(self._design, self._replaced).learn(rows[:, :3].copy(), outputs)
        judged = np.flatnonzero(~np.isnan(rows[:, 0]) & (rows[:, 1] > 0) & np.isnan(rows[:, 2]))
        recent = int((judged >= len(rows) - min(self.unjudged, _MOST_EVENTS)).sum())
        judged = judged[-max(recent, _USUAL_EVENTS) :]
        (labels, weights, _, scores, losses), baseline = rows[judged].T, baseline[judged]
        if len(labels) < FEWEST_EVENTS:
            return Verdict(False, f"fewer than {FEWEST_EVENTS} events with a label have been scored", len(labels))
        ranked = self._design.settings.task in ("binary", "ctr_cvr")
        auc = Chances(labels > 0, scores).auc(weights) if ranked else None
        if labels.min() == labels.max() or (ranked and auc is None):
            return Verdict(False, "the latest events all have the same label", len(labels))
        self.unjudged, weights = 0, weights / weights.sum()
        figures = len(labels), auc, float(losses @ weights), float(baseline @ weights)
        gap = float((losses - baseline) @ weights)
        if gap > _STANDARD_ERRORS * math.sqrt(np.square((losses - baseline - gap) * weights).sum()):
            return Verdict(False, "its loss is above that of a moving average of the labels", *figures)
        if auc is not None and auc < self._least_auc:
            return Verdict(False, "its AUC is below `min_auc`", *figures)
        return Verdict(True, "it passed the gate", *figures)
