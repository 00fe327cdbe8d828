"""What a lead could infer of a table's columns, for any count of numbers a person. It is known before any job runs.

The coordinator reads this module, so it imports neither torch nor pyarrow.
"""

import bisect

from pydantic import BaseModel

from ninefold.spec.training import Training

SECTION = "estimate"
"""The section of a worker's report that holds a `Forecast`, or only its `fingerprint`."""


class Forecast(BaseModel):
    fingerprint: str
    """It changes with the table's files, and with the people whom the party has forgotten."""
    rows: int
    """How many rows were attacked."""
    left_out: int
    """How many columns of a very wide table were not."""
    widths: list[int]
    """The counts of numbers a person that were tried, in ascending order."""
    shares: dict[str, list[float]]
    """By column, the share of its variance that each of those counts gives away."""
    default_widths: dict[int, int]
    """How many scores the partner would give by its own estimate, by the most that a task's default allows."""

    def at(self, numbers: int | None) -> dict[str, float]:
        """The most exposed column comes first. None means numbers without limit."""
        tried = len(self.widths) if numbers is None else bisect.bisect_right(self.widths, numbers)
        shares = {name: max(own[:tried], default=0) for name, own in self.shares.items()}
        return dict(sorted(shares.items(), key=lambda item: -item[1]))

    def contribution(self, training: Training, most: int) -> int:
        """How many numbers a new fit would show, of the `most` that its terms allow."""
        chooses = training.level.one_pass and training.cut_width is None
        return self.default_widths.get(most, most) if chooses else most


def regardless_of_labels(training: Training | None) -> str | None:
    """A warning for a level under which a lead need not choose its labels."""
    if training is None or training.level.one_pass:
        return None
    return (
        f'under "{training.level.name}", {{lead}} receives new numbers in every pass, and can rebuild most columns '
        "even with its real labels; the count is for as many passes as the terms allow"
    )
