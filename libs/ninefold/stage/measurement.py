"""A version's metrics, with what it takes to tell whether another version's are of the same rows."""

from pydantic import BaseModel


class Measurement(BaseModel):
    digest: str
    """A keyed digest of the rows' people, labels and weights, in any order. Only equal ones can be compared."""
    rows: int
    joint: int
    """How many of the rows were scored with the partners."""
    metrics: dict[str, float | None]
    job: str
    time: float
    data: str | None = None
    """The data set that the job scored. A training's holdout has none."""
    source: str | None = None
    """The fingerprint of that data set's files."""
    drifted: bool = False
    """The job warned that the scores, or what went into them, had drifted far."""


class TrainedOn(BaseModel):
    """How to recognise everyone whom a version was trained on."""

    path: str
    """The path of the list of those people."""
    kinds: list[str]
    """The kinds of ID that its table had."""
