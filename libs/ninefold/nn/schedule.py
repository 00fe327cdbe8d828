"""Which rows each step trains on, and where the pipeline drains. It follows the job and its rows, never a clock."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from pydantic import ValidationError

from ninefold.errors import InputError, ProtocolError
from ninefold.evaluation.sampling import Epoch, Roles
from ninefold.spec.training import MOST_EPOCHS, Training
from ninefold.tables.labels import MOST_CLASSES
from ninefold.tables.snapshot import TEST, TRAIN, UNUSED, VALIDATION
from ninefold.v1.learn_pb2 import TrainingPlan

_LEARNING_RATE = 0.002
_HIGHEST_LEARNING_RATE = 100.0
_DEEPEST_DEFAULT = 11
_LONG_EPOCH = 1000
_EPOCHS_WITHOUT_VALIDATION = 30
# Only a drained pipeline can be saved, so these two bound the work that a crash undoes, on a far link and a thin one.
_WINDOWS_BETWEEN_DRAINS = 32
_ROWS_BETWEEN_DRAINS = 400_000


@dataclass
class Schedule:
    """Steps count from 0, over all epochs."""

    settings: Training
    roles: Roles
    batch_size: int
    learning_rate: float
    pipeline: int
    epochs: int
    """Training runs for exactly this many epochs, or for at most this many if it `stops_early`."""

    def __post_init__(self) -> None:
        self.training, self.validation, self.holdout = (
            int(np.count_nonzero(self.roles == role)) for role in (TRAIN, VALIDATION, TEST)
        )
        self._epoch = Epoch(self.training, self.settings.seed, 0)

    @classmethod
    def choose(cls, settings: Training, roles: Roles, *, alone: bool, section: str = "train") -> Self:
        """Makes the lead's choice of whatever the terms leave open. Errors name the job's `section`."""
        learning_rate = settings.learning_rate or _LEARNING_RATE
        if learning_rate > _HIGHEST_LEARNING_RATE:
            raise InputError(f"Training would diverge. Lower `learning_rate` under [{section}]: try {_LEARNING_RATE}.")
        rows = int((roles == TRAIN).sum())
        if rows < 2 * settings.workers:
            raise InputError(
                f"{rows} rows to train on are too few for {settings.workers} workers. Lower `workers` under "
                f"[{section}].",
                public="the matched rows are not enough to train on",
            )
        batch_size = settings.batch_size or _default_batch_size(rows, settings.workers)
        steps = _steps(rows, batch_size, settings.workers)
        pipeline = _default_pipeline(steps) if settings.pipeline is None else settings.pipeline
        epochs = settings.epochs or (MOST_EPOCHS if (roles == VALIDATION).any() else _EPOCHS_WITHOUT_VALIDATION)
        return cls(settings, roles, batch_size, learning_rate, 0 if alone else pipeline, epochs)

    def plan(self, outputs: int = 1) -> TrainingPlan:
        return TrainingPlan(
            roles=self.roles.tobytes(),
            batch_size=self.batch_size,
            learning_rate=self.learning_rate,
            pipeline=self.pipeline,
            epochs=self.epochs,
            outputs=0 if self.settings.most_numbers else outputs,
        )

    @classmethod
    def accept(cls, plan: TrainingPlan, settings: Training, matched: int, most_outputs: int | None = None) -> Self:
        """Reads the lead's plan at a partner. The plan must keep to the terms that the partner approved."""
        chosen = {key: getattr(plan, key) for key in ("batch_size", "learning_rate", "pipeline", "epochs")}
        try:
            Training.model_validate(chosen | {"workers": settings.workers, "protection": settings.protection})
        except ValidationError:
            raise ProtocolError("The lead's plan has a setting that no job may have.") from None
        for key, value in chosen.items():
            if getattr(settings, key) not in (None, value):
                raise ProtocolError(f"The lead's plan has another `{key}` than the approved terms.")
        if plan.learning_rate > _HIGHEST_LEARNING_RATE or plan.epochs > (settings.epochs or MOST_EPOCHS):
            raise ProtocolError("The lead's plan has a higher learning rate or more epochs than a lead may choose.")
        check_outputs(plan.outputs, settings, most_outputs)
        roles = np.frombuffer(plan.roles, np.int8)
        too_few = (roles == TRAIN).sum() < 2 * settings.workers
        if len(roles) != matched or ((roles < 0) | (roles > UNUSED)).any() or too_few:
            raise ProtocolError(f"The lead's plan does not divide the {matched:,} matched rows as a plan must.")
        return cls(settings, roles, **chosen)

    @cached_property
    def steps_per_epoch(self) -> int:
        return _steps(self.training, self.batch_size, self.settings.workers)

    @property
    def depth(self) -> int:
        """How many batches a partner runs ahead. It cannot run past the end of an epoch."""
        return min(self.pipeline, self.steps_per_epoch - 1)

    @property
    def stops_early(self) -> bool:
        return self.settings.epochs is None and self.validation > 0

    @property
    def patience(self) -> int:
        """The epochs without improvement after which training stops: the shorter an epoch, the more."""
        if self.steps_per_epoch >= _LONG_EPOCH:
            return 1
        return min(max(3, math.ceil(80 / self.steps_per_epoch)), 20)

    def epochs_done(self, step: int) -> int:
        return step // self.steps_per_epoch

    def follows_epoch(self, step: int) -> bool:
        return step > 0 and step % self.steps_per_epoch == 0

    def span(self, step: int) -> range:
        """Returns the steps from this drain of the pipeline to the next. There are none after the last epoch."""
        epoch_end = min(self.epochs_done(step) + 1, self.epochs) * self.steps_per_epoch
        window, rows = self.depth + 1, _ROWS_BETWEEN_DRAINS * self.settings.workers
        windows = min(max(rows // (window * self.batch_size), 1), _WINDOWS_BETWEEN_DRAINS)
        return range(step, min(step + windows * window, epoch_end))

    def batch(self, step: int, rank: int = 0) -> tuple[Epoch, int, int]:
        """Returns the epoch, and where one worker's batch starts and stops in its order. Each has a run of its own.

        Batches differ by one row at most, so that no batch norm sees a stub.
        """
        number, index = divmod(step, self.steps_per_epoch)
        if self._epoch.number != number:
            self._epoch = Epoch(self.training, self.settings.seed, number)
        index, parts = index + rank * self.steps_per_epoch, self.steps_per_epoch * self.settings.workers
        return self._epoch, index * self.training // parts, (index + 1) * self.training // parts

    def share_done(self, step: int) -> float:
        """Where the number of epochs is open, the share is an estimate that only grows."""
        epochs = step / self.steps_per_epoch
        return epochs / (epochs + self.patience if self.stops_early else self.epochs)


def check_outputs(outputs: int, settings: Training, most: int | None = None) -> None:
    """Checks the number of outputs that a partner is told. By default, `most` is that of the tasks with a label."""
    most = most or (MOST_CLASSES if settings.task == "multiclass" else 2)
    if not settings.most_numbers and not 1 <= outputs <= most:
        raise ProtocolError("The lead's plan has more outputs than its task can have.")


def _steps(rows: int, batch_size: int, workers: int) -> int:
    return min(math.ceil(rows / batch_size), rows // (2 * workers))


def _default_batch_size(rows: int, workers: int) -> int:
    """The power of two that gives 64 to 128 steps an epoch, from 32 to 1024 for each worker."""
    return min(max(1 << (rows // 128).bit_length(), 32 * workers), 1024 * workers)


def _default_pipeline(steps_per_epoch: int) -> int:
    """The pipeline is deep enough for an epoch to take three round trips, unless that would hurt learning."""
    return min(math.ceil(steps_per_epoch / 3) - 1, _DEEPEST_DEFAULT)
