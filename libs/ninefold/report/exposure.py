"""What a job has shown of one party's data to another, from its report. The summary and the console share these."""

from typing import Any

from ninefold.protection.level import Level
from ninefold.protection.levels import LEVELS, PLAIN

Report = dict[str, Any]

LOWER_BOUNDS = "These figures are lower bounds: a better attack may learn more"
_STEP_BY_STEP = (
    "{partner} received only ciphertexts, but an earlier release trained this model step by step, so {lead} received "
    "new numbers in every epoch and can rebuild most of {partner}'s columns"
)


def with_names(text: str, parties: list[str], epsilon: float | None = None) -> str:
    """Fills in a text that is written like a level's words."""
    lead, *partners = parties
    return text.format(lead=lead, partner=partners[0] if len(partners) == 1 else "each partner", epsilon=epsilon or 0)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def level_of(train: Report) -> Level:
    """The oldest reports name none, and are of `plain`."""
    return LEVELS[train.get("protection", PLAIN.name)]


def in_one_pass(train: Report) -> bool:
    """Earlier releases trained step by step under the same level, and reported no `cut_width`."""
    return level_of(train).one_pass and "cut_width" in train


def step_by_step(train: Report) -> bool:
    return level_of(train).one_pass and not in_one_pass(train)


def claim(report: Report) -> str:
    """What a training's protection does, and what it does not."""
    train = report["train"]
    text = _STEP_BY_STEP if step_by_step(train) else level_of(train).words.claim
    return with_names(text, report["parties"], train.get("epsilon"))


def received(report: Report) -> list[str]:
    """How many numbers the lead has of each person. Reports of earlier releases do not say."""
    train = report.get("train", {})
    if not (number := (train or report.get("predict", {})).get("scores_per_person")):
        return []
    lead, *partners = report["parties"]
    several = report["party"] == lead and len(partners) > 1
    amount = f"at most {counted(number, 'number')}" if several else counted(number, "number")
    source = "each partner" if several else partners[0] if report["party"] == lead else report["party"]
    lines = [f"In this job, {lead} received {amount} about each person from {source}"]
    if not train or in_one_pass(train):
        lines.append("Each number can show up to one column's worth of a partner's table")
    return lines


def recoverable_basis(train: Report) -> str:
    """What the figures of `recoverable` rest on."""
    if in_one_pass(train):
        return "estimated for a lead that chooses its labels to learn the most"
    if step_by_step(train):
        return "estimated for one epoch, with a random layer"
    return "measured on all passes" if "scores_per_person" in train else "measured on the last pass only"
