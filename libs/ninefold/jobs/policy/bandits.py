"""What a policy would have earned on logged decisions, each of which stands alone."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ninefold.jobs.policy.estimates import Estimate, Floats, by_person, effective_size


@dataclass(frozen=True)
class Decisions:
    """Logged decisions. In each method, `chances` are the new policy's chances of taking the logged actions."""

    rewards: Floats
    propensities: Floats
    weights: Floats
    people: NDArray[np.intp]
    """Each row's person, numbered from 0. The rows of one person need not be independent."""
    bounds: tuple[float, float]
    """The lowest and the highest reward."""

    def logged(self) -> Estimate:
        return self._mean(self.rewards, self.propensities)

    def ips(self, chances: Floats) -> Estimate:
        """Estimates by inverse propensity scoring (Horvitz and Thompson, 1952)."""
        return self._mean(chances / self.propensities * self.rewards, chances)

    def snips(self, chances: Floats) -> Estimate | None:
        """Self-normalises (Swaminathan and Joachims, NeurIPS 2015). It is None if the policy never follows the log."""
        if not (total := (counted := self.counted(chances)).sum()):
            return None
        value = float(counted @ self.rewards / total)
        return self._estimate(value, counted * (self.rewards - value) / total, chances)

    def doubly_robust(self, chances: Floats, predicted: Floats, expected: Floats) -> Estimate:
        """Follows Dudík et al. (ICML 2011), given a model's rewards for the logged and the new policy's actions."""
        return self._mean(expected + chances / self.propensities * (self.rewards - predicted), chances)

    def counted(self, chances: Floats) -> Floats:
        """How much each row counts for the new policy."""
        return self._shares * chances / self.propensities

    def excess(self, chances: Floats) -> float:
        """Returns how far the rows' counts are from adding up to 1, beyond two standard errors. Below 0, the log lacks
        some of the policy's choices. Above 0, propensities are too low."""
        gap = float((counted := self.counted(chances)).sum() - 1)
        error = Estimate(gap, by_person(self.people, counted - self._shares * counted.sum())).standard_error
        return float(np.sign(gap) * max(abs(gap) - 2 * error, 0))

    @cached_property
    def _shares(self) -> Floats:
        return np.asarray(self.weights / self.weights.sum())

    def _mean(self, terms: Floats, chances: Floats) -> Estimate:
        value = float(self._shares @ terms)
        return self._estimate(value, self._shares * (terms - value), chances)

    def _estimate(self, value: float, errors: Floats, chances: Floats) -> Estimate:
        size, unseen = effective_size(self.counted(chances)), max(-self.excess(chances), 0)
        return Estimate.within(self.bounds, value, by_person(self.people, errors), size, unseen)
