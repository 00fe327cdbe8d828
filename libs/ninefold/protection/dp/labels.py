"""Label differential privacy by randomised response (Warner, 1965), with the loss corrected for it.

A label stays with a chance that is e^epsilon times that of becoming any one other. All that reaches a partner is
computed from these labels alone. The correction is the forward one of Patrini et al. (CVPR 2017).
"""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from ninefold.crypto import keystream
from ninefold.evaluation.sampling import Roles
from ninefold.evaluation.splits import LabelTally
from ninefold.stage.context import StageContext
from ninefold.tables import hashing
from ninefold.tables.hashing import hash_feature, hash_rows
from ninefold.tables.snapshot import TEST, SnapshotFile

ROWS_A_PASS = 1 << 23
_CLASS_BITS = np.uint64(16)


@dataclass(frozen=True)
class Response:
    key: bytes
    epsilon: float
    classes: int

    @classmethod
    def of(cls, context: StageContext, epsilon: float, classes: int, columns: list[str]) -> Self:
        """`columns` are those that the labels are made of.

        No job or seed is in the key, so asking again shows nothing new. Another epsilon draws independently.
        """
        secret, source = context.secret("randomised response"), context.source
        key = keystream.derive(secret, source.name, *columns, classes, epsilon)
        return cls(key, epsilon, classes)

    @property
    def replaced(self) -> float:
        """The chance that a label gives way to a class drawn evenly, which may be the same."""
        return self.classes / (math.exp(self.epsilon) + self.classes - 1)

    def answer(
        self, labels: NDArray[np.float32], names: NDArray[np.uint64], turns: NDArray[np.int64]
    ) -> NDArray[np.float32]:
        """A row is named by its person and any time, and known by its turn among the rows of that name.

        The label is part of the draw. Otherwise a corrected label that changed its answer would be known to be true.
        """
        known = np.nan_to_num(labels).astype(np.uint64)
        coin, choice = keystream.words_at(self.key, names, turns.astype(np.uint64) << _CLASS_BITS | known).T
        replaced = (coin / 2.0**64 < self.replaced) & ~np.isnan(labels)
        return np.where(replaced, (choice % np.uint64(self.classes)).astype(np.float32), labels)

    def losses(self, log_chances: Tensor) -> Tensor:
        """Returns the corrected losses, given the log of the network's chance that a row's answer is its true label."""
        by_chance = torch.full_like(log_chances, math.log(self.replaced / self.classes))
        return -torch.logaddexp(log_chances + math.log1p(-self.replaced), by_chance)

    def unbiased(self, answers: LabelTally) -> LabelTally:
        """Estimates the weights of the true classes. None is less than the estimate's error."""
        labels, by_chance = copy.copy(answers), answers.weight * self.replaced / self.classes
        error = math.sqrt(by_chance * answers.weight / answers.rows)
        estimates = np.maximum(answers.by_class - by_chance, error)
        labels.by_class = estimates * answers.weight / estimates.sum()
        return labels


class Randomised(SnapshotFile):
    """The same rows with randomised labels. Held-out rows keep their true ones, which only the lead's report sees."""

    def __init__(self, true: SnapshotFile, response: Response, roles: Roles) -> None:
        vars(self).update(vars(true), path=f"{true.path}, randomised")
        self._answers = np.empty(true.rows, np.float16)  # which is exact for a class's number
        passes = np.uint64(-(-true.rows // ROWS_A_PASS))
        for number in range(passes):
            parts = []
            for span, table in true.tables(["people", "times", "labels"], 0, true.rows):
                people = table["people"].to_numpy()
                names = (
                    hash_rows([people, hash_feature(table["times"])], len(table)) if "times" in true.columns else people
                )
                (own,) = (names % passes == number).nonzero()
                parts.append((own + span.start, names[own], table["labels"].to_numpy()[own]))
            rows, names, labels = map(np.concatenate, zip(*parts, strict=True))
            self._answers[rows] = np.where(
                roles[rows] == TEST, labels, response.answer(labels, names, hashing.turns(names))
            )

    def tables(self, columns: list[str], start: int, stop: int) -> Iterator[tuple[slice, pa.Table]]:
        for span, table in super().tables(columns, start, stop):
            if "labels" in columns:
                answers = pa.array(self._answers[span].astype(np.float32))
                yield span, table.set_column(table.column_names.index("labels"), "labels", answers)
            else:
                yield span, table
