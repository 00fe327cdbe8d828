"""The standing rules under which a data set is shared with a partner. They bind every job that has them both."""

import datetime
from typing import Annotated, Literal

from pydantic import Field, field_validator

from ninefold.jobs.job import Terms, Train
from ninefold.protection.levels import DP, LEVELS, NOISE, NOISE_IS_GONE, PLAIN, LevelName
from ninefold.spec.section import Section

EPSILON_BUDGET = 4.0
"""Where a rule demands protection and sets no budget. With a large epsilon, `dp` would protect nothing."""

StepName = Literal["count", "match", "train", "online", "policy", "predict"]


class Rules(Section):
    steps: Annotated[list[StepName], Field(min_length=1)] | None = None
    protection: LevelName | None = None
    cut_width: Annotated[int, Field(ge=1)] | None = None
    epsilon: Annotated[float, Field(ge=0)] | None = None
    predictions_per_day: Annotated[int, Field(ge=0)] | None = None
    cache_seconds: Annotated[int, Field(ge=0, le=366 * 86_400)] | None = None
    """For how long a lead that serves may keep this party's activations."""
    expires: str | None = None
    """The last day, in UTC."""

    @field_validator("protection", mode="before")
    @classmethod
    def _not_noise(cls, name: object) -> object:
        if name == NOISE.name:
            raise ValueError(NOISE_IS_GONE)
        return name

    @field_validator("expires")
    @classmethod
    def _a_date(cls, text: str | None) -> str | None:
        try:
            return None if text is None else datetime.date.fromisoformat(text).isoformat()
        except ValueError:
            raise ValueError("this should be a date, such as 2027-06-30") from None

    def epsilon_budget(self, *, leads: bool) -> float | None:
        requirements = leads and self.protection is not None and LEVELS[self.protection].hides_labels
        return EPSILON_BUDGET if self.epsilon is None and requirements else self.epsilon

    def breach(self, terms: Terms, today: datetime.date, model: Train | None = None) -> str | None:
        """What these terms ask beyond the rules, in words for both parties. Budgets are counted elsewhere.

        `model` is how the model was trained that a job predicts with. It is judged in place of the terms' level.
        """
        return self.breach_by(_steps(terms), today, model or terms.learning)

    def breach_by(self, steps: set[str], today: datetime.date, train: Train | None) -> str | None:
        if self.expires and today > datetime.date.fromisoformat(self.expires):
            return f"expired on {self.expires}"
        if self.steps and (beyond := sorted(steps - _implied(set(self.steps)))):
            return f"allow the steps {', '.join(self.steps)}, and not {' or '.join(beyond)}"
        if train is None:
            return None
        least = self.protection or (PLAIN if self.epsilon is None else DP).name
        if least not in train.level.satisfies:
            return f'ask for at least the protection "{least}", and the job has "{train.level.name}"'
        width = train.most_numbers or {"multiclass": None, "policy": None, "ctr_cvr": 2}.get(train.task, 1)
        if self.cut_width and (width is None or width > self.cut_width):
            return f"allow a cut layer {self.cut_width} wide, and the job's is {width or 'as wide as it has classes'}"
        return None


def _steps(terms: Terms) -> set[str]:
    match = "count" if terms.match and terms.match.count_only else "match"
    steps = {match} | {step for step in ("train", "online", "policy", "predict") if getattr(terms, step)}
    return steps | {"predict"} if terms.policy else steps  # which chooses an action for every row


def _implied(steps: set[str]) -> set[str]:
    """Every step needs a match, which tells more than a count."""
    return steps if steps == {"count"} else steps | {"match", "count"}
