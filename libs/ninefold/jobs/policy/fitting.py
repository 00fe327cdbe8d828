"""How the values of actions are learned. A partner's side is as in any training."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from ninefold.evaluation.splits import LabelTally
from ninefold.jobs.policy.log import Episodes, Floats, LoggedDecisions
from ninefold.jobs.policy.objective import PolicyObjective
from ninefold.nn.encoded_rows import Encoded
from ninefold.nn.encoder import Records
from ninefold.nn.fitting import Assess, LeadFit
from ninefold.nn.network import Design, LeadNetwork
from ninefold.nn.schedule import Schedule
from ninefold.tables.snapshot import NO_ACTION, TRAIN, VALIDATION

_TRACE = 0.8
_PENALTY = 0.05
"""The weight of the penalty at `conservative = 1`, for values in standard deviations of the return."""
_FEWEST_EPOCHS, _PATIENCE = 12, 10
"""A reward travels back only a few steps in an epoch."""
_MOST_OVERFIT = 1.05
"""The factor by which the validation loss may outgrow the training loss after those first epochs."""
_SIDE_SAY = 0.25
"""In a partner's targets, the weight of the value that all actions share, and of the propensities."""
_OWN_SAY = 0.25
"""Values always suit the targets that they have made, even once they are overfitted. So those count for less."""


class BanditFit(LeadFit):
    """Regresses the reward on the context, for the action that was taken."""

    objective: PolicyObjective
    imitation = 1.0
    """The weight of the propensities' loss."""

    def __init__(
        self,
        network: LeadNetwork,
        design: Design,
        rows: Encoded,
        schedule: Schedule,
        objective: PolicyObjective,
        labels: LabelTally,
        log: LoggedDecisions,
    ) -> None:
        super().__init__(network, design, rows, schedule, objective, labels)
        self.log = log

    def assessing(self, network: LeadNetwork, *, fully: bool) -> Assess:
        return lambda records, outputs: (outputs[:, :1], self._losses_of(records, outputs))

    def slopes(self) -> Callable[[Records, Tensor], Tensor]:
        """A partner has few scores. They go first to how actions differ, since only that changes a choice."""
        of_outputs, roles = super().slopes(), self.schedule.roles
        counts = np.bincount(self.log.actions[: len(roles)][roles == TRAIN], minlength=self.log.count)
        shares = torch.from_numpy(counts / counts.sum()).float()

        def slopes(records: Records, outputs: Tensor) -> Tensor:
            whole = of_outputs(records, outputs)
            contrasts = self.objective.contrasts(whole, shares)
            shared, imitated = whole[..., :1], whole[..., 1 + contrasts.shape[2] :]
            return torch.cat([_SIDE_SAY * shared, contrasts, _SIDE_SAY * imitated], dim=2)

        return slopes

    def _losses_of(self, records: Records, outputs: Tensor) -> Tensor:
        if self.response is None:
            actions, allowed = self._taken(records)
            return self._misses(outputs, actions, self._wanted(records), allowed)
        # The label is a pair of action and reward. Its chance is the propensity times that of the reward.
        pairs = self._labels(records).long()
        return self.response.losses(-self._misses(outputs, _marks(pairs // 2, self.log.count), pairs % 2 * 1.0, None))

    def _taken(self, records: Records) -> tuple[Tensor, Tensor]:
        """Returns two masks by row and action: the action that was taken, and those that were allowed."""
        actions = self.group.tensor(self.log.actions[records["row"]])
        return _marks(actions, self.log.count), self.group.tensor(self.log.allowed(records["row"]))

    def _wanted(self, records: Records) -> Tensor:
        return self._labels(records)

    def _misses(self, outputs: Tensor, taken: Tensor, wanted: Tensor, allowed: Tensor | None) -> Tensor:
        objective = self.objective
        values = (objective.values(outputs) * taken).sum(1)
        if objective.yes_or_no:
            losses = functional.binary_cross_entropy_with_logits(values, wanted, reduction="none")
        else:
            losses = (values - (wanted - objective.mean) / objective.deviation).square()
        if not objective.imitates:
            return losses
        return losses - self.imitation * (objective.log_propensities(outputs, allowed) * taken).sum(1)


class SequenceFit(BanditFit):
    """Fitted Q iteration with Watkins's traces, and the penalty of CQL (Kumar et al., NeurIPS 2020).

    Every step is in a batch once an epoch, and its best value is noted then. After the epoch, those make the next
    targets. So they stand in for a target network, and no partner has to compute a next state.
    """

    imitation = 0.05
    targets: Tensor
    noted: Tensor
    """By row: the best value, the taken action's, and 1 less the trace. A worker has zeros for others' rows."""
    rival: Tensor
    """By validation row: the taken action's value and its target, at the epoch that is kept."""

    def begin(self, episodes: Episodes, conservative: float) -> None:
        self.episodes, self._penalty, rows = episodes, _PENALTY * conservative, len(self.log.actions)
        self._validating = np.flatnonzero(self.schedule.roles == VALIDATION)
        self.register_buffer("targets", torch.zeros(rows))
        self.register_buffer("noted", torch.zeros(3, rows))
        self.register_buffer("rival", torch.zeros(2, len(self._validating)))
        self._retarget()

    def learn(self, received: Sequence[Tensor]) -> Sequence[Tensor]:
        gradients = super().learn(received)
        self._note(self.batch, self.outputs)
        if self.schedule.follows_epoch(self.cursor.step) and not self.schedule.stops_early:
            self._retarget()
        return gradients

    def assessing(self, network: LeadNetwork, *, fully: bool) -> Assess:
        def assess(records: Records, outputs: Tensor) -> tuple[Tensor, Tensor]:
            own = records["targets"][:, 1] > 0
            self._note(records[own], outputs[self.group.tensor(own)])
            return outputs[:, :1], self._losses_of(records, outputs)

        return assess

    def judge(self, validation_loss: float) -> tuple[bool, bool]:
        """Losses on moving targets do not compare. So this epoch's values and the kept ones meet the same targets."""
        values = self._retarget()[self._validating]
        targets, (kept_values, kept_targets) = self.targets.numpy()[self._validating], self.rival.numpy()
        both = kept_targets + _OWN_SAY * (targets - kept_targets)
        better = bool(np.square(values - both).sum() < np.square(kept_values - both).sum())
        ratio = validation_loss / max(self.training_loss(), 1e-30)
        if early := self.epochs_done <= _FEWEST_EPOCHS:
            self.cursor.best_loss = max(ratio, 1)
        if best := early or (better and ratio <= _MOST_OVERFIT * self.cursor.best_loss):
            self.cursor.best_epoch, self.rival.numpy()[:] = self.epochs_done, (values, targets)
        return best, self.epochs_done - self.cursor.best_epoch >= _PATIENCE

    def _wanted(self, records: Records) -> Tensor:
        return self.group.tensor(self.targets.numpy()[records["row"]])

    def _losses_of(self, records: Records, outputs: Tensor) -> Tensor:
        (taken, allowed), values = self._taken(records), self.objective.values(outputs)
        softest = values.masked_fill(~allowed, -1e9).logsumexp(1)
        penalty = self._penalty * (softest - (values * taken).sum(1))
        return self._misses(outputs, taken, self._wanted(records), allowed) + penalty

    def _note(self, records: Records, outputs: Tensor) -> None:
        rows, places = records["row"], np.arange(len(records))
        taken, earnings = self.log.actions[rows], self.objective.earnings(outputs)
        best = self.objective.choose(outputs, self.log.allowed(rows))
        best = np.where(best == NO_ACTION, taken, best)
        cut = 1 - _TRACE * (best == taken)
        self.noted.numpy()[:, rows] = earnings[places, best], earnings[places, taken], cut

    def _retarget(self) -> Floats:
        """Returns the values of the actions taken. A step that this network has not seen passes its return on."""
        best, taken, cut = self.group.add_up(self.noted.clone()).numpy()
        steps = self.episodes.rows
        self.targets.numpy()[steps] = self.episodes.returns(self.objective.discount or 0, best[steps], 1 - cut[steps])
        self.noted.zero_()
        values: NDArray[np.float32] = taken
        return values


def _marks(actions: Tensor, count: int) -> Tensor:
    """Returns one-hot rows to use in place of `gather`, whose gradient does not repeat exactly on a GPU."""
    return (actions[:, None] == torch.arange(count, device=actions.device)).float()
