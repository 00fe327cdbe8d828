"""Fitted Q evaluation (Le et al., ICML 2019) with a linear model, solved for the point at which its iteration rests.

The value is then a weighted sum of the rewards (Duan et al., ICML 2020). Those weights give its effective sample size,
and its error is the one to which a bootstrap over episodes tends (Hao et al., ICML 2021). An error of the model itself
is not in it.
"""

import dataclasses
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ninefold.jobs.policy.estimates import Estimate, Floats, by_person, effective_size
from ninefold.jobs.policy.log import Episodes
from ninefold.jobs.policy.objective import Actions

_MOST_FEATURES, _STEPS_A_FEATURE = 600, 25
_STEPS_AT_ONCE = 8192
_KNOTS = 8
_RIDGES = 0.01, 1, 100, 1e4, 1e6
"""The ridge penalties, in units of one step. The first with which the iteration converges is used."""


class Choice(NamedTuple):
    """A policy's action at each step, and what the network takes that to be worth."""

    actions: Actions
    values: Floats


class Fitted(NamedTuple):
    estimate: Estimate
    size: float
    stable: bool


class FittedQ:
    """The model corrects the network's values. It sees them, the state, the action and the episode's age."""

    def __init__(
        self,
        episodes: Episodes,
        people: NDArray[np.intp],
        states: NDArray[np.float32],
        taken: Choice,
        best: Floats,
        discount: float,
    ) -> None:
        """`best` are the network's values of the new policy's actions."""
        self._episodes, self._people, self._taken, self._discount = episodes, people, taken, discount
        self._best, self._gap = best, float(np.sqrt(np.square(taken.values - best).mean())) or 1
        self._first, steps = episodes.first, len(people)
        self._returns = episodes.returns(discount).astype(np.float64)
        self._bounds = float(self._returns.min()), float(self._returns.max())
        # A better policy may earn more than any logged episode did, by making it longer too.
        least, most = float(episodes.rewards.min()), float(episodes.rewards.max())
        steps_ahead = 1 / (1 - discount) if discount < 1 else math.inf
        self._possible = least * (steps_ahead if least < 0 else 1), most * (steps_ahead if most > 0 else 1)

        known, counts = np.unique(taken.actions, return_counts=True)
        room = min(_MOST_FEATURES, steps // _STEPS_A_FEATURE)
        self._kinds = known[np.argsort(-counts, kind="stable")][: room // 2]
        ages = np.arange(steps) - np.flatnonzero(self._first)[self._first.cumsum() - 1]
        self._clock = _hats(ages, min(_KNOTS, room // 8 + 1))
        self._states = _components(states, room // 2)
        self._shared_with_action = max(room - self._states.shape[1] - 3 * _KNOTS, 0) // max(len(self._kinds), 1)
        self._centre, self._scale = taken.values.mean(), taken.values.std() or 1

    def logged(self) -> Estimate:
        """Estimates the logging policy's value, which needs no model."""
        value, starts = float(self._returns[self._first].mean()), int(self._first.sum())
        errors = by_person(self._people, (self._returns - value) * self._first / starts)
        return Estimate.within(self._bounds, value, errors, starts)

    def evaluate(self, choice: Choice, unseen: float = 0) -> Fitted:
        """The mean discounted return of an episode. `unseen` is the share of the choices that the log lacks."""
        first, ahead = self._first, np.where(self._episodes.last, 0.0, self._discount)
        misses = self._episodes.rewards + ahead * np.roll(choice.values, -1) - self._taken.values
        moments = [
            (now.T @ now, now.T @ following, now.T @ misses[span], first[span] @ chosen / first.sum())
            for span, now, chosen, following in self._features(choice, ahead)
        ]
        square, onward, pull, start = map(np.sum, zip(*moments, strict=True), [0] * 4)
        for ridge in _RIDGES:
            steady = square + ridge * np.eye(len(square))
            if np.abs(np.linalg.eigvals(np.linalg.solve(steady, onward))).max() < 1:
                break
        correction, dual = np.linalg.solve(steady - onward, pull), np.linalg.solve((steady - onward).T, start)

        weights, values = np.empty((2, len(first)))
        for span, now, chosen, following in self._features(choice, ahead):
            weights[span], values[span] = now @ dual, choice.values[span] + chosen @ correction
            misses[span] += (following - now) @ correction
        value, size = float(values[first].mean()), effective_size(weights)
        errors = by_person(self._people, weights * misses + (values - value) * first / first.sum())
        estimate = Estimate.within(self._bounds, value, errors, size, unseen)
        loose = estimate.standard_error > (self._bounds[1] - self._bounds[0]) / 4
        return Fitted(dataclasses.replace(estimate, bounds=self._possible), size, ridge <= _RIDGES[1] and not loose)

    def network_value(self) -> float:
        """Returns the new policy's value according to the network that learned it."""
        return float(self._best[self._first].mean())

    def _features(self, choice: Choice, ahead: Floats) -> Iterator[tuple[slice, Floats, Floats, Floats]]:
        """Yields features for runs of steps: of the action taken, the one chosen, and the next chosen, discounted."""
        for start in range(0, len(ahead), _STEPS_AT_ONCE):
            span = slice(start, min(start + _STEPS_AT_ONCE, len(ahead)))
            steps = np.arange(start, span.stop + 1) % len(ahead)
            chosen = self._at(steps, choice)
            yield span, self._at(steps[:-1], self._taken), chosen[:-1], chosen[1:] * ahead[span, None]

    def _at(self, steps: NDArray[np.intp], choice: Choice) -> Floats:
        values, clock, states = (
            (choice.values[steps] - self._centre) / self._scale,
            self._clock[steps],
            self._states[steps],
        )
        own = np.column_stack([np.ones(len(steps)), states[:, : self._shared_with_action]])
        by_action = (choice.actions[steps, None] == self._kinds)[:, :, None] * own[:, None]
        gaps = (choice.values[steps] - self._best[steps])[:, None] / self._gap
        return np.hstack([clock, clock * values[:, None], clock * gaps, states, by_action.reshape(len(steps), -1)])


def _hats(values: NDArray[np.intp], count: int) -> Floats:
    """Returns piecewise linear basis functions between quantiles, which add up to 1."""
    knots = np.unique(np.quantile(values, np.linspace(0, 1, count), method="nearest"))
    return np.column_stack([np.interp(values, knots, heights) for heights in np.eye(len(knots))])


def _components(values: NDArray[np.float32], most: int) -> NDArray[np.float32]:
    """Returns the principal components, each with variance 1."""
    centred = values - values.mean(0)
    variances, axes = np.linalg.eigh(centred.T.astype(np.float64) @ centred / len(values))
    kept = np.flatnonzero(variances > 1e-6 * variances[-1])[::-1][:most]
    return np.asarray(centred @ (axes[:, kept] / np.sqrt(variances[kept])), np.float32)
