"""What a finished stage leaves, for later stages and for the report. It stays at its party."""

from typing import Any

from pydantic import BaseModel

from ninefold.spec.job import TaskName
from ninefold.spec.table import Kind


class ModelHalf(BaseModel):
    """This party's part of a trained model."""

    path: str
    weights_sha256: str
    features: dict[str, Kind]
    """The columns that it needs, and how it reads them."""
    task: TaskName = "binary"
    metrics: dict[str, float | None] = {}


class Outcome(BaseModel):
    report: dict[str, dict[str, Any]] = {}
    """Sections of report.json. Stages that name the same section add to it."""
    results: dict[str, str] = {}
    """Files for the user: the name of each, and its path in storage."""
    rows: str | None = None
    """The path of the snapshot that later stages read."""
    features: dict[str, Kind] = {}
    """The snapshot's feature columns."""
    model: ModelHalf | None = None
    warnings: list[str] = []
