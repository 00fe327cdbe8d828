"""What a policy makes of the network's outputs: a value for each action, and the choice among them."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ninefold.jobs.policy.actions import Catalogue, Mask
from ninefold.nn.objectives import Objective
from ninefold.tables.snapshot import NO_ACTION

Actions = NDArray[np.int64]


@dataclass(frozen=True)
class PolicyObjective(Objective):
    """`classes` are the actions. An action's value is the sum of three parts of the outputs: one that all share (as in
    Wang et al., ICML 2016), its own, and a weight for each of its features. A last part may imitate the log.

    Values are log odds if rewards are 0 or 1, and otherwise in standard deviations of the reward or the return.
    """

    loss_name = "loss"
    diverged_loss = 1e8

    evidence: list[float] = field(default_factory=list)
    """How much each action's own output counts: 0 if the log never has it, and more the more often it does."""
    features: list[list[float]] = field(default_factory=list)
    offered: list[bool] = field(default_factory=list)
    yes_or_no: bool = False
    imitates: bool = False
    discount: float | None = None
    """The discount is None for a bandit."""
    explore: float = 0
    columns: dict[str, str] = field(default_factory=dict)
    """By key, the names that the log gave its parts, which the log of served decisions keeps."""

    @property
    def outputs(self) -> int:
        return len(self._mixing) + (len(self.classes) if self.imitates else 0)

    @property
    def catalogue(self) -> Catalogue:
        return Catalogue(names=self.classes, offered=self.offered, features=self.features, columns=self.columns)

    def values(self, outputs: Tensor) -> Tensor:
        return outputs[:, : len(self._mixing)] @ self._mixing.to(outputs.device)

    def contrasts(self, slopes: Tensor, shares: Tensor) -> Tensor:
        """Takes from slopes by output the part that raises all values alike. `shares` are the actions' shares."""
        usual = (self._mixing @ shares).to(slopes.device)
        return slopes[..., 1 : len(usual)] - slopes[..., :1] * usual[1:]

    def earnings(self, outputs: Tensor) -> NDArray[np.float64]:
        """Returns the values in the reward's own unit."""
        values = self.values(outputs).cpu().double()
        return (values.sigmoid() if self.yes_or_no else self.mean + self.deviation * values).numpy()

    def log_propensities(self, outputs: Tensor, allowed: Tensor | None) -> Tensor:
        """Returns the logging policy's log propensity of every action, if the network `imitates` it."""
        logits = outputs[:, len(self._mixing) :]
        return (logits if allowed is None else logits.masked_fill(~allowed, -1e9)).log_softmax(1)

    def choose(self, outputs: Tensor, allowed: Mask) -> Actions:
        """Chooses the best action that is allowed and offered, or NO_ACTION. One that was never tried comes last."""
        values, possible = self.values(outputs.detach()).cpu().numpy(), self.possible(allowed)
        tried = possible & (np.array(self.evidence) > 0)
        among = np.where(tried.any(1, keepdims=True), tried, possible)
        return np.where(among.any(1), np.where(among, values, -np.inf).argmax(1), NO_ACTION)

    def possible(self, allowed: Mask) -> Mask:
        return np.asarray(allowed & np.array(self.offered))

    @cached_property
    def _mixing(self) -> Tensor:
        parts = np.ones((1, len(self.classes))), np.diag(self.evidence), np.array(self.features).T
        return torch.from_numpy(np.vstack(parts).astype(np.float32))
