"""The lead's audit: it attacks its own labels with what one partner really sent and received.

Each figure is an AUC, folded to 0.5 or more, since an attacker can tell which way round a score is. Each is a lower
bound: a better attack may find more.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ninefold.evaluation.metrics import Chances, Metrics
from ninefold.evaluation.sampling import Rows, uniform
from ninefold.nn.process_group import ProcessGroup
from ninefold.nn.schedule import Schedule

GRADIENT_TESTS = ("norm", "direction", "residual")
TESTS = (*GRADIENT_TESTS, *(f"{test}_over_epochs" for test in GRADIENT_TESTS), "spectral", "probe")
KNOWN_LABELS = 40
NO_LEAK: Metrics = dict.fromkeys(TESTS, 0.5)
"""A one-pass partner holds no gradient and no activation to attack, so it can only guess."""

Truth = NDArray[np.bool_]
Matrix = NDArray[np.float32]

_BATCHES_AN_EPOCH, _LEAST_STRIDE = 12, 9
_MOST_ROWS, _MOST_NUMBERS = 8192, 1 << 19
_POWER_STEPS = 24
_PROBES = 10
_RESIDUAL_COLUMNS = 64


class Truths(NamedTuple):
    """What the attacks try to tell of each matched row."""

    labels: Truth
    by_direction: Mapping[str, Truth] = {}
    """Further secrets that `direction_test` attacks, by the names of their figures."""


class LeakAudit(nn.Module):
    batches: Tensor
    """The sums of the gradient tests over a sample of the batches, and their number."""
    sums: Tensor
    """The sums of the gradients of a sample of matched rows. The last column counts the gradients."""
    latest: Tensor
    latest_rows: Tensor
    """The rows of the activations in `latest`, or -1 where there is none yet."""

    def __init__(self, truths: Truths, schedule: Schedule, width: int) -> None:
        super().__init__()
        truth = self._truth = truths.labels
        self._by_direction = truths.by_direction
        self._stride = max(_LEAST_STRIDE, schedule.steps_per_epoch // _BATCHES_AN_EPOCH)
        most = min(_MOST_ROWS, max(_MOST_NUMBERS // width, 512))
        self._every = -(-len(truth) // most)
        self.register_buffer("batches", torch.zeros(len(GRADIENT_TESTS) + 1, dtype=torch.float64))
        self.register_buffer("sums", torch.zeros(len(truth[:: self._every]), width + 1))
        own_rows = schedule.training // schedule.settings.workers
        self.register_buffer("latest", torch.zeros(min(most // 2, own_rows), width))
        self.register_buffer("latest_rows", torch.full((len(self.latest),), -1))

    def watch(self, step: int, rows: Rows, activations: Tensor, sent: Tensor) -> None:
        gradients = sent.float().numpy()
        due = step % self._stride == 0 or not self.batches[-1]
        if due and None not in (tests := gradient_tests(gradients, self._truth[rows])):
            self.batches += torch.tensor([*tests, 1])
        (followed,) = (rows % self._every == 0).nonzero()
        sums, slots = self.sums.numpy(), rows[followed] // self._every
        sums[slots, :-1] += gradients[followed]
        sums[slots, -1] += 1
        places = (step * len(rows) + np.arange(len(rows))) % len(self.latest)
        self.latest.numpy()[places], self.latest_rows.numpy()[places] = activations.numpy(), rows

    def figures(self, group: ProcessGroup) -> Metrics:
        """Returns each attack's AUC, which is None where the rows have only one class."""
        *totals, count = group.add_up(self.batches.clone()).tolist()
        sums = group.add_up(self.sums.clone()).numpy()
        seen = sums[:, -1] > 0
        means = sums[seen, :-1] / sums[seen, -1:]
        over_epochs = gradient_tests(means, self._truth[:: self._every][seen])
        rows, places = np.unique(self.latest_rows.numpy(), return_index=True)
        activations, truth = self.latest.numpy()[places[rows >= 0]], self._truth[rows[rows >= 0]]
        found = [total / count if count else None for total in totals]
        found += [*over_epochs, *activation_tests(activations, truth)]
        figures = dict(zip(TESTS, found, strict=True))
        for test, secret in self._by_direction.items():
            figures[test] = direction_test(means, secret[:: self._every][seen])
        return figures


def worst(audits: list[Metrics]) -> Metrics:
    """Returns each attack's highest AUC among several partners' audits."""
    return {test: max(filter(None, (one[test] for one in audits)), default=None) for test in audits[0]}


def gradient_tests(gradients: Matrix, truth: Truth) -> list[float | None]:
    """Attacks by a row's norm (Li et al., ICLR 2022), its first singular component, and its last ones' norm."""
    some = gradients[:, :_RESIDUAL_COLUMNS].astype(np.float64)
    last = np.linalg.eigh(some.T @ some)[1][:, max(some.shape[1] - len(some), 0) :]
    residuals = np.square(some @ last[:, : -(-last.shape[1] // 2)]).sum(1)
    return [_folded(scores, truth) for scores in (np.square(gradients).sum(1), _first_component(gradients), residuals)]


def direction_test(gradients: Matrix, truth: Truth) -> float | None:
    """Where a row trains only one output, its gradient lies along that output's line, on a side that its label
    decides. So a few known rows tell of the others by their cosines, or by the squares of those."""
    lines = gradients / (np.linalg.norm(gradients, axis=1, keepdims=True) + 1e-30)
    return max(filter(None, (_probe(lines, truth, power) for power in (1, 2))), default=None)


def activation_tests(activations: Matrix, truth: Truth) -> list[float | None]:
    centred = activations - activations.mean(0)
    return [_spectral(centred, truth), _probe(centred / (centred.std(0) + 1e-12) / np.sqrt(centred.shape[1]), truth)]


def _spectral(centred: Matrix, truth: Truth) -> float | None:
    """Sun et al. (2022) score a row by its distance along the first component. Its side may tell more."""
    places = _first_component(centred)
    return max(filter(None, (_folded(scores, truth) for scores in (places, np.abs(places)))), default=None)


def _probe(values: Matrix, truth: Truth, power: int = 1) -> float | None:
    """Ridge regression on a few known labels, as many of each class, after Fu et al. (USENIX Security 2022).

    Its kernel is this power of two rows' product.
    """
    classes = [np.flatnonzero(truth == value) for value in (False, True)]
    if min(map(len, classes)) <= KNOWN_LABELS // 2:
        return None
    found, centring = [], np.eye(KNOWN_LABELS) - 1 / KNOWN_LABELS
    for draw in range(_PROBES):
        orders = (rows[uniform(rows.astype(np.uint64), draw).argsort()] for rows in classes)
        known = np.concatenate([order[: KNOWN_LABELS // 2] for order in orders])
        kernel, others = (values @ values[known].T) ** power @ centring, np.setdiff1d(np.arange(len(truth)), known)
        weights = np.linalg.solve(centring @ kernel[known] + np.eye(KNOWN_LABELS), truth[known] - 0.5)
        found.append(_folded(kernel[others] @ weights, truth[others]))
    return float(np.mean(np.array(found, float)))


def _first_component(matrix: Matrix) -> Matrix:
    """Projects each row on the first singular direction, found by power iteration from the longest row."""
    if not matrix.any():
        return np.zeros(len(matrix), np.float32)
    matrix = matrix / np.abs(matrix).max()
    direction = matrix[np.square(matrix).sum(1).argmax()]
    for _ in range(_POWER_STEPS):
        direction = matrix @ direction @ matrix
        direction /= np.abs(direction).max()
    return np.asarray(matrix @ direction)


def _folded(scores: NDArray[np.floating], truth: Truth) -> float | None:
    auc = Chances(truth, scores).auc(np.ones(len(truth)))
    return None if auc is None else max(auc, 1 - auc)
