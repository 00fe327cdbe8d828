"""Marvell (Li et al., ICLR 2022): the noise that makes the two classes' gradients most alike, for its power.

Each class is taken to be a round Gaussian. Its noise has one variance along the line between the two means, and another
across it. The four minimise the sum of the two KL divergences, which is the paper's Theorem 2.

Real gradients are far from round: they lie in a few directions. The paper gives only one class noise across, and in the
other directions that noise would show the class by itself. So here the other class gets as much.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ninefold.crypto import keystream

STRENGTH = 12
"""The power of the paper's noise, in squared distances between the classes' mean gradients."""
ROUND_STRENGTH = 2
"""The deviation of a policy's noise in each direction, in lengths of a gradient."""

_ROUND_ROWS = 4096
_GRID = np.linspace(0, 1, 21)
_MOST_LOG_RATIO = 3.0
_TINY = 1e-30
_RUNNING_ROWS, _LEAST_SHARE = 256, 0.01


class Marvell(nn.Module):
    """It keeps the last solution, for a batch that has only one class."""

    direction: Tensor
    deviations: Tensor
    """By class: what is added along the direction, and in all directions."""

    def __init__(self, key: bytes, width: int) -> None:
        super().__init__()
        self._key = key
        self.register_buffer("direction", torch.zeros(width))
        self.register_buffer("deviations", torch.zeros(2, 2))

    def perturb(self, gradients: Tensor, positive: NDArray[np.bool_], step: int) -> Tensor:
        """The same gradients always get the same noise, so a replay shows nothing new, and others get other noise."""
        rows = gradients.cpu().contiguous().numpy()
        key = keystream.derive(self._key, step, rows.data)
        self._watch(rows, positive)
        deviations = self.deviations.numpy()
        if not deviations.any():
            deviations = np.full((2, 2), math.sqrt(STRENGTH * np.square(rows).mean()), np.float32)
        along, around = deviations[positive.astype(np.intp)].T
        draws = _normal(key, len(rows) + rows.size)
        noisy = rows + np.outer(along * draws[: len(rows)], self.direction.numpy())
        noisy += around[:, None] * draws[len(rows) :].reshape(rows.shape)
        return torch.from_numpy(noisy)

    def _watch(self, rows: NDArray[np.float32], positive: NDArray[np.bool_]) -> None:
        if 0 < positive.sum() < len(positive):
            counts, sums, squares = _by_class(rows, positive)
            self._solve(counts / len(rows), (sums / counts[:, None]).astype(np.float64), squares / counts)

    def _solve(self, shares: NDArray[np.floating], means: NDArray[np.floating], squares: NDArray[np.floating]) -> None:
        width = means.shape[1]
        variances = (squares - np.square(means).sum(1)).clip(0) / width
        if (distance := math.dist(*means)) > _TINY:
            found = solve(variances / distance**2, shares, width)
            self.direction.numpy()[:] = (means[1] - means[0]) / distance
            across = max(across for _, across in found)
            self.deviations.numpy()[:] = distance * np.sqrt([[max(along - across, 0), across] for along, _ in found])


class RunningMarvell(Marvell):
    """For batches of any size, down to one row. It knows each class from its latest few hundred rows."""

    counts: Tensor
    means: Tensor
    """By class, with the mean squared norm in the last column."""

    def __init__(self, key: bytes, width: int) -> None:
        super().__init__(key, width)
        self.register_buffer("counts", torch.zeros(2, dtype=torch.float64))
        self.register_buffer("means", torch.zeros(2, width + 1, dtype=torch.float64))

    def _watch(self, rows: NDArray[np.float32], positive: NDArray[np.bool_]) -> None:
        (new, sums, squares), counts, means = _by_class(rows, positive), self.counts.numpy(), self.means.numpy()
        counts[:] = counts * math.exp(-len(rows) / _RUNNING_ROWS) + new
        present = new > 0
        means[present] += (np.column_stack([sums, squares]) - new[:, None] * means)[present] / counts[present, None]
        if counts.all():
            shares = (counts / counts.sum()).clip(_LEAST_SHARE, 1 - _LEAST_SHARE)
            self._solve(shares, means[:, :-1], means[:, -1])


class Isotropic(nn.Module):
    """The same paper's `iso`, for a policy, whose secret has no two classes: round noise, as large as the longer rows.

    It keeps the size of earlier batches, since one without a reward has only short rows.
    """

    sums: Tensor
    """Of the rows' squared lengths, and of their squares."""

    def __init__(self, key: bytes, width: int) -> None:
        super().__init__()
        self._key = key
        self.register_buffer("sums", torch.zeros(2, dtype=torch.float64))

    def perturb(self, gradients: Tensor, positive: NDArray[np.bool_], step: int) -> Tensor:
        rows, sums = gradients.cpu().contiguous().numpy(), self.sums.numpy()
        squares = np.square(rows, dtype=np.float64).sum(1)
        sums[:] = sums * math.exp(-len(rows) / _ROUND_ROWS) + [squares.sum(), squares @ squares]
        draws = _normal(keystream.derive(self._key, step, rows.data), rows.size).reshape(rows.shape)
        return torch.from_numpy(rows + ROUND_STRENGTH * math.sqrt(sums[1] / max(sums[0], _TINY)) * draws)


def _by_class(rows: NDArray[np.float32], positive: NDArray[np.bool_]) -> tuple[NDArray[np.float32], ...]:
    """The number of rows, their sum, and that of their squared norms."""
    classes = np.stack([~positive, positive]).astype(np.float32)
    return classes.sum(1), classes @ rows, classes @ np.einsum("ij,ij->i", rows, rows)


def solve(variances: NDArray[np.floating], shares: NDArray[np.floating], width: int) -> list[tuple[float, float]]:
    """For classes whose means lie 1 apart: each one's noise variance along the line between them, and across it.

    At the optimum all the power is spent, and only the narrower class gets noise across. That leaves two unknowns,
    which a grid finds, and a finer one around its best point.
    """
    order = 1 if variances[0] <= variances[1] else -1
    (narrow, wide), (few, many) = (variances[::order] + 1e-9).tolist(), shares[::order].tolist()
    most_across = min(wide - narrow, STRENGTH / (few * width + many)) * (width > 1)
    ranges = [(0.0, most_across), (-_MOST_LOG_RATIO, _MOST_LOG_RATIO)]
    for _ in range(2):
        across, log_ratio = (low + (high - low) * _GRID for low, high in ranges)
        left, ratio = (STRENGTH - few * (width - 1) * across)[:, None], np.exp(log_ratio)
        own = np.maximum(left * (ratio / (few * ratio + many)), across[:, None])
        other = (left - few * own) / many
        spread, first, second = ((across + narrow) / wide)[:, None], own + narrow, other + wide
        divergence = (width - 1) * (spread + 1 / spread) + (first + 1) / second + (second + 1) / first
        row, column = divmod(int(divergence.argmin()), len(_GRID))
        ranges = [
            (values[max(at - 1, 0)], values[min(at + 1, len(_GRID) - 1)])
            for values, at in ((across, row), (log_ratio, column))
        ]
    return [(float(own[row, column]), float(across[row])), (float(other[row, column]), 0.0)][::order]


def _normal(key: bytes, count: int) -> NDArray[np.float32]:
    odd = (keystream.words(key, -(-count // 2)).view("<i4")[:count] >> 7 | 1).astype(np.float32)
    return torch.from_numpy(odd).mul_(2.0**-24).erfinv_().mul_(math.sqrt(2)).numpy()
