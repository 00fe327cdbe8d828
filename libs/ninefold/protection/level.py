"""What every level of protection must declare. No field has a default, so an omission fails at import."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from ninefold.deferred import Deferred


class LevelKeys(Protocol):
    """The keys of a job's section that a level reads."""

    @property
    def protection(self) -> str | None: ...
    @property
    def epsilon(self) -> float | None: ...
    @property
    def cut_width(self) -> int | None: ...
    @property
    def model(self) -> str: ...
    @property
    def embedding(self) -> int: ...
    @property
    def bottom(self) -> list[int]: ...
    @property
    def has_one_output(self) -> bool: ...


@dataclass(frozen=True, kw_only=True)
class Words:
    """The level's wording in the approval text and the report. A text may hold {lead}, {partner} and {epsilon}."""

    brief: str
    """Describes it in a list of levels to choose from. It names no party."""
    claim: str
    """What the level does and does not do, in a clause."""
    lead_learns: str
    """What follows for a partner's columns from the numbers that the lead receives."""
    partner_receives: str


@dataclass(frozen=True, kw_only=True)
class Level:
    name: str
    satisfies: frozenset[str]
    """The values of the rule `protection` that allow it."""
    tasks: frozenset[str]
    covers_negatives: bool
    one_pass: bool
    """Partners contribute a few fixed scores for each person, and the lead trains at home. Otherwise each partner
    trains a bottom network of its own, and receives gradients."""
    randomises_labels: bool
    """Whether it takes an `epsilon`."""
    hides_labels: bool
    """The true labels may decide nothing that a partner could notice, such as the number of messages."""
    words: Words
    most_numbers: Callable[[LevelKeys], int | None]
    """The most numbers that a partner contributes for a row at once. None means one for each of the outputs."""
    stored_defaults: Callable[[LevelKeys], dict[str, int]]
    """Values for the keys that the level's oldest stored models lack."""
    model: Deferred
    """The subclass of `models.file.Model` that scores rows with partners, in a job and live."""
    trainer: Deferred
    """The subclass of `protection.trainer.Trainer` that holds each role's side of batch training."""

    def obstacle(self, task: str, *, negatives: bool) -> str | None:
        """What keeps the level from covering a task, if anything does."""
        if task not in self.tasks:
            return f'the task "{task}"'
        if negatives and not self.covers_negatives:
            return "`negatives`, whose label the partner knows"
        return None
