"""The standing rules under which a data set is shared with a partner. They bind every job that has them both."""

import datetime
from typing import Annotated

from pydantic import Field, field_validator

from ninefold.jobs.job import Terms
from ninefold.jobs.kinds import KINDS
from ninefold.jobs.match.kind import COUNT, MATCH
from ninefold.jobs.predict.kind import PredictKind
from ninefold.protection.levels import DP, LEVELS, NOISE, NOISE_IS_GONE, PLAIN, LevelName
from ninefold.spec.section import Section
from ninefold.spec.training import Cut, Training

EPSILON_BUDGET = 4.0
"""Where a rule demands protection and sets no budget. With a large epsilon, `dp` would protect nothing."""

STEPS = tuple(step for kind in KINDS for step in kind.steps)


class Rules(Section):
    steps: Annotated[list[str], Field(min_length=1)] | None = None
    protection: LevelName | None = None
    cut_width: Annotated[int, Field(ge=1)] | None = None
    epsilon: Annotated[float, Field(ge=0)] | None = None
    predictions_per_day: Annotated[int, Field(ge=0)] | None = None
    cache_seconds: Annotated[int, Field(ge=0, le=366 * 86_400)] | None = None
    """For how long a lead that serves may keep this party's activations."""
    expires: str | None = None
    """The last day, in UTC."""

    @field_validator("steps")
    @classmethod
    def _known_steps(cls, steps: list[str] | None) -> list[str] | None:
        for step in steps or ():
            if step not in STEPS:
                raise ValueError(f"{step!r} is not a step. The steps are: {', '.join(STEPS)}")
        return steps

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

    @classmethod
    def upgraded(cls, stored: dict[str, object]) -> dict[str, object]:
        """A stored rule that demanded `noise` demands the next level."""
        return stored | {"protection": DP.name} if stored.get("protection") == NOISE.name else stored

    def epsilon_budget(self, *, leads: bool) -> float | None:
        requirements = leads and self.protection is not None and LEVELS[self.protection].hides_labels
        return EPSILON_BUDGET if self.epsilon is None and requirements else self.epsilon

    def breach(self, terms: Terms, today: datetime.date, model: Training | None = None) -> str | None:
        """What these terms ask beyond the rules, in words for both parties. Budgets are counted elsewhere.

        `model` is how the model was trained that a stage predicts with. It is judged as well as the terms.
        """
        steps = {step for needs in terms.needs for step in needs.steps}
        cuts = [needs.cut for needs in terms.needs if needs.cut]
        return self._breach(steps, [model.cut, *cuts] if model else cuts, today)

    def breach_by_predicting(self, today: datetime.date, model: Training | None) -> str | None:
        """The same for predictions outside any job's terms: live ones, and those that compare two versions."""
        return self._breach(set(PredictKind.steps), [model.cut] if model else [], today)

    def _breach(self, steps: set[str], cuts: list[Cut], today: datetime.date) -> str | None:
        if self.expires and today > datetime.date.fromisoformat(self.expires):
            return f"expired on {self.expires}"
        if self.steps and (beyond := sorted(steps - _implied(set(self.steps)))):
            return f"allow the steps {', '.join(self.steps)}, and not {' or '.join(beyond)}"
        least = self.protection or (PLAIN if self.epsilon is None else DP).name
        for level, width in cuts:
            if least not in level.satisfies:
                return f'ask for at least the protection "{least}", and the job has "{level.name}"'
            if self.cut_width and (width is None or width > self.cut_width):
                theirs = width or "as wide as it has classes"
                return f"allow a cut layer {self.cut_width} wide, and the job's is {theirs}"
        return None


def _implied(steps: set[str]) -> set[str]:
    """Every step needs a match, which tells more than a count."""
    return steps if steps == {COUNT} else steps | {MATCH, COUNT}
