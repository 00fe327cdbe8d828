"""What every level of protection must declare. No field has a default, so an omission fails at import."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Words:
    """For the approval text and the report. A text may hold {lead}, {partner} and {epsilon}."""

    brief: str
    """For a list of levels to choose from. It names no party."""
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

    def obstacle(self, task: str, *, negatives: bool) -> str | None:
        """What keeps the level from covering a task, if anything does."""
        if task not in self.tasks:
            return f'the task "{task}"'
        if negatives and not self.covers_negatives:
            return "`negatives`, whose label the partner knows"
        return None
