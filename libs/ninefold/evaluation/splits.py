"""The data splits: the lead's choice of the rows that are trained on, that validate and that are held out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ninefold.errors import InputError
from ninefold.evaluation.sampling import FOR_HOLDOUT, FOR_VALIDATION, Roles, uniform
from ninefold.spec.training import Training
from ninefold.tables.snapshot import TEST, TRAIN, UNUSED, VALIDATION, SnapshotFile

_VALIDATION_SHARE = 0.1
_FEWEST_VALIDATION_ROWS = 20
_MOST_VALIDATION_ROWS = 100_000
_SAMPLED_TIMES = 1_000_000


@dataclass
class LabelTally:
    """Running statistics of some rows' labels."""

    rows: int = 0
    weight: float = 0
    mean: float = 0
    variance: float = 0
    lowest: float = np.inf
    highest: float = -np.inf
    by_class: NDArray[np.float64] = field(default_factory=lambda: np.zeros(0))
    """The total weight of each class."""

    @property
    def varies(self) -> bool:
        return self.lowest < self.highest

    def add(self, labels: NDArray[np.float64], weights: NDArray[np.float64], classes: int) -> None:
        if not len(labels):
            return
        weight, mean = float(weights.sum()), float(np.average(labels, weights=weights))
        share, gap = weight / (self.weight + weight), mean - self.mean
        variance = float(np.average((labels - mean) ** 2, weights=weights))
        self.variance += share * (variance - self.variance) + share * (1 - share) * gap**2
        self.rows, self.weight, self.mean = self.rows + len(labels), self.weight + weight, self.mean + share * gap
        self.lowest, self.highest = min(self.lowest, labels.min()), max(self.highest, labels.max())
        if classes:
            found = np.bincount(labels.astype(np.intp), weights, classes).astype(np.float64)
            self.by_class = found + self.by_class if len(self.by_class) else found


Move = Callable[[Roles, int, float, int], None]
"""A task's own way to give another role to at most a given number of training rows, by a seed."""


def hold_out(snapshot: SnapshotFile, settings: Training, move: Move | None = None) -> Roles:
    """Returns each row's role. It follows the table's splits, or else the row's time, or else the row's person."""
    roles = np.empty(snapshot.rows, np.int8)
    for span, table in _tables(snapshot, len(roles)):
        splits = table["splits"].to_numpy() if "splits" in table.column_names else TRAIN
        roles[span] = np.where(np.isnan(table["labels"].to_numpy()) | (_weights(table) == 0), UNUSED, splits)
    if "splits" not in snapshot.columns:
        _move(snapshot, roles, TEST, settings.holdout, settings, move)
    return roles


def with_validation(snapshot: SnapshotFile, roles: Roles, settings: Training, move: Move | None = None) -> Roles:
    """Moves some rows from training to validation, unless the user chose such rows or too few can be spared."""
    if settings.epochs is not None or (roles == VALIDATION).any():
        return roles
    moved, share = roles.copy(), min(_VALIDATION_SHARE, _MOST_VALIDATION_ROWS / (np.count_nonzero(roles == TRAIN) or 1))
    _move(snapshot, moved, VALIDATION, share, settings, move)
    enough = np.count_nonzero(moved == VALIDATION) >= _FEWEST_VALIDATION_ROWS
    return moved if enough and ((left := tally(snapshot, moved == TRAIN)).varies or (move and left.rows > 1)) else roles


def tally(snapshot: SnapshotFile, chosen: NDArray[np.bool_], classes: int = 0) -> LabelTally:
    found = LabelTally()
    for span, table in _tables(snapshot, len(chosen)):
        labels = table["labels"].to_numpy()[chosen[span]].astype(np.float64)
        found.add(labels, _weights(table)[chosen[span]], classes)
    return found


def _move(snapshot: SnapshotFile, roles: Roles, role: int, share: float, settings: Training, move: Move | None) -> None:
    """Gives a share of the training rows another role."""
    if move and settings.holdout_by is None:
        move(roles, role, share * np.count_nonzero(roles == TRAIN), settings.seed)
        return
    after = _time_before(snapshot, roles, share) if settings.holdout_by == "time" else None
    purpose = FOR_HOLDOUT if role == TEST else FOR_VALIDATION
    for span, table in _tables(snapshot, len(roles)):
        if after is None:
            chosen = uniform(table["people"].to_numpy(), settings.seed, purpose) < share
        else:
            chosen = table["times"].to_numpy() > after
        roles[span][chosen & (roles[span] == TRAIN)] = role


def _time_before(snapshot: SnapshotFile, roles: Roles, share: float) -> float:
    """The last time of training rows that are not among the latest. Rows of one time stay together."""
    stride = -(-len(roles) // _SAMPLED_TIMES)
    tables = _tables(snapshot, len(roles))
    times = np.concatenate([[], *(table["times"].to_numpy()[roles[at] == TRAIN][::stride] for at, table in tables)])
    if np.isnan(times).all():
        raise InputError('`holdout_by = "time"` needs times, and no labelled row has one. Check `time`.')
    return float(np.nanquantile(times, 1 - share, method="lower")) if share else np.inf


def _tables(snapshot: SnapshotFile, rows: int) -> Iterator[tuple[slice, pa.Table]]:
    return snapshot.tables(["people", "labels", "splits", "weights", "times"], 0, rows)


def _weights(table: pa.Table) -> NDArray[np.float64]:
    return np.asarray(table["weights"], np.float64) if "weights" in table.column_names else np.ones(len(table))
