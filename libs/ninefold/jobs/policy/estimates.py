"""An estimate of what a policy earns, and its 95% interval."""

import dataclasses
import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Interval = dict[str, float]

_Z = 1.959964


class Sides(NamedTuple):
    down: float
    up: float


_NONE = Sides(0, 0)


@dataclass(frozen=True)
class Estimate:
    """Student's interval over people, widened in two ways. Without them, a log with no click would give 0 to 0."""

    value: float
    errors: Floats
    """Each person's part of its error, to the first order."""
    luck: Sides = _NONE
    """How far one more row could move it, with the least reward or the most. It is added as by Fay and Feuer (1997)."""
    unseen: Sides = _NONE
    """How far the policy's choices that the log lacks could move it (Manski, 1990)."""
    bounds: tuple[float, float] = -math.inf, math.inf

    @classmethod
    def within(cls, bounds: tuple[float, float], value: float, errors: Floats, size: float, unseen: float = 0) -> Self:
        """`bounds` are the least and the most that can be earned, and `size` is the effective sample size."""
        room = max(value - bounds[0], 0), max(bounds[1] - value, 0)
        sides = (Sides(share * room[0], share * room[1]) for share in (1 / (size + 1), unseen))
        return cls(value, errors, next(sides), next(sides), bounds)

    def __sub__(self, other: Self) -> Self:
        """Estimates the gain over another policy, on the same people."""
        luck = Sides(max(self.luck.down, other.luck.up), max(self.luck.up, other.luck.down))
        unseen = Sides(self.unseen.down + other.unseen.up, self.unseen.up + other.unseen.down)
        bounds = self.bounds[0] - other.bounds[1], self.bounds[1] - other.bounds[0]
        return type(self)(self.value - other.value, self.errors - other.errors, luck, unseen, bounds)

    def reaching(self, other: float) -> Self:
        """Widens the interval until it also holds another model's estimate."""
        now = self.interval()
        unseen = Sides(self.unseen.down + max(now["low"] - other, 0), self.unseen.up + max(other - now["high"], 0))
        return dataclasses.replace(self, unseen=unseen)

    @property
    def standard_error(self) -> float:
        people = len(self.errors)
        return math.sqrt(self.errors @ self.errors * people / (people - 1)) if people > 1 else math.inf

    def interval(self) -> Interval:
        """Its degrees of freedom are Satterthwaite's: few, where a few people make most of the error."""
        squares = np.square(self.errors / (np.abs(self.errors).max() or 1))
        factor = student(squares.sum() ** 2 / (squares @ squares) if squares.any() else len(squares))
        down, up = (
            unseen + luck + factor * math.hypot(self.standard_error, luck)
            for luck, unseen in zip(self.luck, self.unseen, strict=True)
        )
        figures = np.clip([self.value, self.value - down, self.value + up], *self.bounds)
        if self.value - down > self.bounds[1] or self.value + up < self.bounds[0]:  # so the log tells nothing
            figures[1:] = self.bounds
        return dict(zip(("value", "low", "high"), figures.tolist(), strict=True))


def by_person(people: NDArray[np.intp], errors: Floats) -> Floats:
    return np.asarray(np.bincount(people, errors), np.float64)


def effective_size(weights: Floats) -> float:
    """Returns Kish's effective sample size: this many rows of equal weight would tell as much."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0


def student(freedom: float) -> float:
    """Returns Student's 97.5% quantile (Abramowitz and Stegun, 26.7.5), within 1% from 2 degrees of freedom on."""
    terms = (
        (_Z**3 + _Z) / 4,
        (5 * _Z**5 + 16 * _Z**3 + 3 * _Z) / 96,
        (3 * _Z**7 + 19 * _Z**5 + 17 * _Z**3 - 15 * _Z) / 384,
        (79 * _Z**9 + 776 * _Z**7 + 1482 * _Z**5 - 1920 * _Z**3 - 945 * _Z) / 92160,
    )
    return _Z + sum(term / freedom**power for power, term in enumerate(terms, 1))
