"""The lead's report on the holdout: its metrics, and what the partners add, with a confidence interval."""

from typing import NamedTuple, Protocol

import numpy as np

from ninefold.evaluation.metrics import Floats, Measure, Metrics
from ninefold.evaluation.sampling import GROUPS
from ninefold.report.train_section import QualityComparison, TrainSection

_T_95 = 2.093
"""Student's t, with one degree of freedom fewer than there are GROUPS."""


class Measured(Protocol):
    """What the report needs of a task's objective."""

    @property
    def compared(self) -> tuple[str, ...]: ...

    def measure(self, condensed: Floats, labels: Floats) -> Measure: ...

    def curve(self, condensed: Floats, labels: Floats, weights: Floats) -> list[Metrics] | None: ...


class Scored(NamedTuple):
    """The outputs of one model for some rows, with the rows' targets."""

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


def add_metrics(section: TrainSection, objective: Measured, scored: Scored) -> None:
    section.metrics = section.alone = _measure(objective, scored)(scored.weights)
    if curve := objective.curve(scored.condensed, scored.targets[:, 0], scored.weights):
        section.calibration_curve = curve


def add_lift(section: TrainSection, objective: Measured, joint: Scored, alone: Scored, unmatched: Scored) -> None:
    """The lead's own model has scored `alone`, which are the same rows as `joint`, and its `unmatched` rows."""
    matched = compared(objective, joint, alone)
    section.metrics, section.alone, section.lift = matched.metrics, matched.alone, matched.lift
    section.all_rows = compared(objective, joint.then(unmatched), alone.then(unmatched))


def compared(objective: Measured, joint: Scored, alone: Scored) -> QualityComparison:
    """The interval is by the jackknife, leaving out one group of people at a time (Kott, 2001)."""
    measures, weights, groups = [_measure(objective, one) for one in (joint, alone)], joint.weights, joint.targets[:, 2]
    whole = [measure(weights) for measure in measures]
    without = [[measure(weights * (groups != group)) for measure in measures] for group in range(GROUPS)]
    lift: dict[str, Metrics] = {}
    for name in objective.compared:
        value, *gaps = (np.subtract(*np.array([one[name] for one in pair], float)) for pair in (whole, *without))
        margin = _T_95 * np.sqrt((GROUPS - 1) * np.var(gaps))
        figures = {"value": value, "low": value - margin, "high": value + margin}
        lift[name] = {key: None if np.isnan(one) else float(one) for key, one in figures.items()}
    return QualityComparison(metrics=whole[0], alone=whole[1], lift=lift)


def _measure(objective: Measured, scored: Scored) -> Measure:
    return objective.measure(scored.condensed, scored.targets[:, 0])
