"""The lead's report on the holdout: its metrics, and what the partners add, with a confidence interval."""

from typing import Any, NamedTuple, Protocol

import numpy as np

from ninefold.evaluation.metrics import Floats, Measure, Metrics
from ninefold.evaluation.sampling import GROUPS

_T_95 = 2.093
"""Student's t, with one degree of freedom fewer than there are GROUPS."""


class Measured(Protocol):
    """What the report needs of a task's objective."""

    @property
    def compared(self) -> tuple[str, ...]: ...

    def measure(self, condensed: Floats, labels: Floats) -> Measure: ...

    def curve(self, condensed: Floats, labels: Floats, weights: Floats) -> list[Metrics] | None: ...


class Scored(NamedTuple):
    """Some rows, as one model scores them."""

    condensed: Floats
    targets: Floats
    """Each row's label, weight and group."""
    loss: float

    @property
    def weights(self) -> Floats:
        return self.targets[:, 1].astype(np.float64)

    def then(self, more: "Scored") -> "Scored":
        if not (len(self.targets) and len(more.targets)):
            return self if len(self.targets) else more
        return Scored(np.vstack([self.condensed, more.condensed]), np.vstack([self.targets, more.targets]), np.nan)


def report(objective: Measured, matched: Scored, alone: Scored | None, unmatched: Scored | None) -> dict[str, Any]:
    """With partners, the other two are by the lead's own model: on the same rows, and on its others."""
    measure = _measure(objective, matched)
    figures: dict[str, Any] = {"metrics": measure(matched.weights)}
    figures["alone"] = figures["metrics"]
    if curve := objective.curve(matched.condensed, matched.targets[:, 0], matched.weights):
        figures["calibration_curve"] = curve
    if alone is not None and unmatched is not None:
        figures |= _compared(objective, matched, alone)
        figures["all_rows"] = _compared(objective, matched.then(unmatched), alone.then(unmatched))
    return figures


def _compared(objective: Measured, joint: Scored, alone: Scored) -> dict[str, Any]:
    """The interval is by the jackknife, leaving out one group of people at a time (Kott, 2001)."""
    measures, weights, groups = [_measure(objective, one) for one in (joint, alone)], joint.weights, joint.targets[:, 2]
    whole = [measure(weights) for measure in measures]
    without = [[measure(weights * (groups != group)) for measure in measures] for group in range(GROUPS)]
    lift: dict[str, Metrics | None] = {}
    for name in objective.compared:
        value, *gaps = (np.subtract(*np.array([one[name] for one in pair], float)) for pair in (whole, *without))
        margin = _T_95 * np.sqrt((GROUPS - 1) * np.var(gaps))
        figures = {"value": value, "low": value - margin, "high": value + margin}
        lift[name] = {key: None if np.isnan(one) else float(one) for key, one in figures.items()}
    return {"metrics": whole[0], "alone": whole[1], "lift": lift}


def _measure(objective: Measured, scored: Scored) -> Measure:
    return objective.measure(scored.condensed, scored.targets[:, 0])
