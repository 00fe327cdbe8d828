"""The figures of drift, as the stages that read and score the rows add them to the report."""

from dataclasses import dataclass, field
from typing import Self

from ninefold.jobs.predict.report import SCORE, PredictSection, scores_training_rows
from ninefold.stage.context import StageContext
from ninefold.stage.outcome import Outcome


@dataclass
class DriftFigures:
    indices: dict[str, float] = field(default_factory=dict)
    large: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @staticmethod
    def key_of(column: str, context: StageContext) -> str:
        """At the lead, `score` and the partners' names have figures of their own."""
        return f"{column} (column)" if context.leads and column in (SCORE, *context.terms.partners) else column

    @classmethod
    def of_columns(cls, context: StageContext, read: Outcome) -> Self:
        """What the stage that has `read` the rows found. An earlier release may have run that stage."""
        section = PredictSection.model_validate(read.report.get(PredictSection.key, {}))
        if section.states("drift"):
            return cls(section.drift, section.drift_large, section.drift_unchecked)
        keys = [cls.key_of(name, context) for name in read.features]
        return cls(dict.fromkeys(keys, 0.0)) if scores_training_rows(context.terms) else cls(unchecked=keys)

    def add_to(self, outcome: Outcome) -> None:
        section = PredictSection(drift=self.indices, drift_large=self.large, drift_unchecked=self.unchecked)
        outcome.report.setdefault(section.key, {}).update(section.stored())
        outcome.warnings += self.warnings
