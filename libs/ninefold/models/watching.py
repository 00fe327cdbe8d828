"""Watches what the lead's network receives from partners, and what it gives, in training and when it scores."""

from collections import deque
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ninefold.evaluation.drift import FEWEST_PEOPLE, SAMPLE_ROWS, Histogram
from ninefold.models.baseline import OutputBaseline
from ninefold.nn.encoder import Encoder, Records

_MOST_COLUMNS, _BLUR = 16, 1e-5
_LATEST_ROWS = 2048

Seen = list[NDArray[np.float32]]
"""The scores, and then each partner's numbers. Each has a row for each of the same rows."""


def seen_in(
    task: str, encoder: Encoder, partners: list[str], records: Records, cuts: Sequence[Tensor], outputs: Tensor
) -> Seen:
    """A partner's numbers are its cut layer, or else the vector that has its name among the features, if any does."""
    outputs = outputs.softmax(1) if task == "multiclass" else outputs
    vectors = [encoder.vector_in(records, f" {one}") for one in partners if f" {one}" in encoder.vectors]
    arrays = [*(one.detach().cpu().numpy() for one in (outputs, *cuts)), *vectors]
    return [np.array(one[:, :_MOST_COLUMNS], np.float32) for one in arrays]


def stacked(several: Sequence[Seen]) -> Seen:
    return [np.vstack(parts) for parts in zip(*several, strict=True)]


def outputs_of(seen: Seen, partners: list[str]) -> OutputBaseline:
    score, *received = ([Histogram.of(column, _BLUR) for column in one.T.astype(np.float64)] for one in seen)
    return OutputBaseline(rows=len(seen[0]), score=score, partners=dict(zip(partners, received, strict=False)))


class EvenSample:
    """A `LeadNetwork.watcher` that keeps evenly spaced rows, however many pass."""

    def __init__(self, task: str, encoder: Encoder, partners: list[str]) -> None:
        self._about = task, encoder, partners
        self._held: list[Seen] = []
        self._stride = 1

    def __call__(self, records: Records, cuts: Sequence[Tensor], outputs: Tensor) -> None:
        self._held.append([one[:: self._stride] for one in seen_in(*self._about, records, cuts, outputs)])
        if sum(len(one[0]) for one in self._held) > 2 * SAMPLE_ROWS:
            self._held, self._stride = [[one[::2] for one in stacked(self._held)]], 2 * self._stride

    def outputs(self) -> OutputBaseline | None:
        return outputs_of(stacked(self._held), self._about[2]) if self._held else None


class LatestRows:
    """Keeps what an online learner has scored last. It shapes no weight, so no checkpoint holds it."""

    def __init__(self) -> None:
        self._batches: deque[tuple[Records, Sequence[Tensor], NDArray[np.float64]]] = deque()
        self._held = self._passed = 0

    def add(self, records: Records, cuts: Sequence[Tensor], outputs: NDArray[np.float64]) -> None:
        self._batches.append((records, cuts, outputs))
        self._held, self._passed = self._held + len(records), self._passed + len(records)
        while self._held - len(self._batches[0][0]) >= _LATEST_ROWS:
            self._held -= len(self._batches.popleft()[0])

    def outputs(self, task: str, encoder: Encoder, partners: list[str]) -> OutputBaseline | None:
        """It takes at most the last quarter of the rows, since the model scored earlier ones far otherwise."""
        if (count := min(_LATEST_ROWS, self._passed // 4)) < FEWEST_PEOPLE:
            return None
        seen = [
            seen_in(task, encoder, partners, rows, cuts, torch.from_numpy(said)) for rows, cuts, said in self._batches
        ]
        outputs = outputs_of([one[-count:] for one in stacked(seen)], partners)
        outputs.score_moved, outputs.partners_moved = True, bool(self._batches[0][1])
        return outputs
