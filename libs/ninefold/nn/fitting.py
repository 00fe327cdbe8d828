"""What one worker holds while it trains. All that a checkpoint needs is behind `state_dict`."""

import copy
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Generic, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from ninefold.evaluation.splits import LabelTally
from ninefold.nn.embeddings import TABLES, whole
from ninefold.nn.encoded_rows import Encoded
from ninefold.nn.encoder import Records
from ninefold.nn.network import Bottom, Design, Inputs, LeadNetwork
from ninefold.nn.objectives import Objective, slopes_of
from ninefold.nn.optimisers import Adam, BottomOptimiser, ForwardPass, update_average
from ninefold.nn.schedule import Schedule
from ninefold.nn.wire import Diverged
from ninefold.protection.audit.exposure import Sent
from ninefold.protection.dp.labels import Response

Network = TypeVar("Network", bound=nn.Module)

Assess = Callable[[Records, Tensor], tuple[Tensor, Tensor]]
"""From some rows and their outputs: all that the metrics need of each row, and its loss."""

_LEAST_IMPROVEMENT = 1e-4


@dataclass
class TrainingCursor:
    step: int = 0
    finished: bool = False
    seconds: float = 0.0
    """From the first batch to the latest, over all attempts. It is reported, and shapes nothing."""
    epoch_loss: float = 0.0
    best_loss: float = math.inf
    best_epoch: int = 0


class Fit(nn.Module, Generic[Network]):
    """`network` is being trained, `average` follows it and is evaluated, and `kept` is the best average so far."""

    def __init__(self, network: Network, design: Design, rows: Encoded, schedule: Schedule) -> None:
        super().__init__()
        self.group = design.group
        self.network = network.to(self.group.device)
        self.average = copy.deepcopy(network).eval()
        self.kept = copy.deepcopy(network).eval()
        self.design = design
        self.rows = rows
        self.schedule = schedule
        self.cursor = TrainingCursor()
        self._clocked_at: float | None = None

    @property
    def epochs_done(self) -> int:
        return self.schedule.epochs_done(self.cursor.step)

    @property
    def share_done(self) -> float:
        return 1 if self.cursor.finished else self.schedule.share_done(self.cursor.step)

    @property
    def numbers_sent(self) -> int:
        """In a split network, the most that have crossed for one row. Before an early stop, partners run ahead."""
        return self.design.cut_width * (self.epochs_done + int(self.epochs_done < self.schedule.epochs))

    def keep(self) -> None:
        self.kept.load_state_dict(self.average.state_dict())

    def weights(self) -> dict[str, Tensor]:
        """As the model stores them. Only the team's first member gets the tables."""
        return {
            name: whole(self.group, weight, everywhere=False) if self._is_table(name) else weight
            for name, weight in self.kept.state_dict().items()
        }

    def report(self) -> dict[str, int | float | str]:
        rows = self.schedule.training
        return {
            "rows": rows,
            "rows_per_second": round(rows * self.epochs_done / self.cursor.seconds, 1),
            "seconds": round(self.cursor.seconds, 3),
            "epochs": self.epochs_done,
            "holdout_rows": self.schedule.holdout,
            "batch_size": self.schedule.batch_size,
            "pipeline": self.schedule.depth,
            "workers": self.group.size,
            **self.schedule.settings.model_dump(include={"protection", "epsilon"}, exclude_none=True),
        }

    def get_extra_state(self) -> Tensor:
        return torch.tensor(list(asdict(self.cursor).values()), dtype=torch.float64)

    def set_extra_state(self, state: Tensor) -> None:
        defaults = asdict(TrainingCursor()).values()
        self.cursor = TrainingCursor(
            *(type(default)(value) for default, value in zip(defaults, state.tolist(), strict=True))
        )

    @staticmethod
    def _is_table(name: str) -> bool:
        return name.removeprefix("bottom.").removeprefix("attributes.") in TABLES

    def _batch(self, step: int) -> Records:
        if self.design.module:  # which may draw random numbers, and must draw the same again after a recovery
            torch.manual_seed(self.schedule.settings.seed ^ (step * self.group.size + self.group.rank))
        return self.rows.training.shuffled(*self.schedule.batch(step, self.group.rank))

    def _clock(self) -> None:
        now = time.perf_counter()
        if self._clocked_at is not None:
            self.cursor.seconds += now - self._clocked_at
        self._clocked_at = now

    def _advance(self) -> None:
        self.cursor.step += 1
        update_average(self.average, self.network, self.cursor.step, self.schedule.steps_per_epoch)
        self._clock()


class LeadFit(Fit[LeadNetwork]):
    batch: Records
    outputs: Tensor
    batch_loss: float
    """Of the batch last trained on, from before it was learned."""
    response: Response | None = None
    """What has been done to the labels that it trains and validates on."""

    def __init__(
        self,
        network: LeadNetwork,
        design: Design,
        rows: Encoded,
        schedule: Schedule,
        objective: Objective,
        labels: LabelTally,
    ) -> None:
        super().__init__(network, design, rows, schedule)
        self.objective = objective
        self.mean_weight = labels.weight / labels.rows
        self.bottom_optimiser = BottomOptimiser(network.bottom, schedule.learning_rate, depth=0)
        self.top_optimiser = Adam(network.top.parameters(), schedule.learning_rate, self.group)

    def learn(self, received: Sequence[Tensor]) -> Sequence[Tensor]:
        """Trains on the next batch, given each partner's activations, and returns their gradients."""
        self._clock()
        records = self.batch = self._batch(self.cursor.step)
        whole_weight = np.float32(self.mean_weight * len(records) * self.group.size)
        weights = self.group.tensor(records["targets"][:, 1] / whole_weight)
        own = self.bottom_optimiser.forward(Inputs.of(records, self.group))
        cuts = [cut.detach().to(self.group.device).requires_grad_() for cut in (own.cut, *received)]
        outputs = self.network.top.forward(cuts[0], cuts[1:], training=True)
        loss, gradients = self._backward(records, outputs, weights, [*cuts, *self.network.top.parameters()])
        self.top_optimiser.step(gradients[len(cuts) :])
        self.bottom_optimiser.step(own, gradients[0])
        if self.schedule.follows_epoch(self.cursor.step):
            self.cursor.epoch_loss = 0.0
        self.outputs, self.batch_loss = outputs.detach(), loss.item()
        self.cursor.epoch_loss += self.batch_loss / self.schedule.steps_per_epoch
        self._advance()
        return gradients[1 : len(cuts)]

    def _backward(
        self, records: Records, outputs: Tensor, weights: Tensor, wanted: list[Tensor]
    ) -> tuple[Tensor, Sequence[Tensor]]:
        """The batch's loss, and its gradients."""
        losses = self._losses_of(records, outputs)
        if not losses.detach().mean() < self.objective.diverged_loss:
            raise Diverged
        return (loss := losses @ weights), torch.autograd.grad(loss, wanted)

    def assessing(self, network: LeadNetwork, *, fully: bool) -> Assess:
        """Unless `fully`, only the losses are used."""
        return lambda records, outputs: (
            self.objective.condense(outputs, self._labels(records)),
            self._losses_of(records, outputs),
        )

    def slopes(self) -> Callable[[Records, Tensor], Tensor]:
        """From some rows and their outputs by the kept network: their residuals and labels, as `slopes_of` has them."""
        return lambda records, outputs: slopes_of(lambda said: self._losses_of(records, said), outputs)

    def training_loss(self) -> float:
        """Of the epoch just ended."""
        return float(self.group.add_up(torch.tensor([self.cursor.epoch_loss])))

    def _losses_of(self, records: Records, outputs: Tensor) -> Tensor:
        if self.response is None:
            return self.objective.losses(outputs, self._labels(records))
        return self.response.losses(self.objective.log_chances(outputs, self._labels(records)))

    def _labels(self, records: Records) -> Tensor:
        return self.group.tensor(records["targets"][:, 0])

    def judge(self, validation_loss: float) -> tuple[bool, bool]:
        """Whether the epoch just ended is the best so far, and whether to stop."""
        best = validation_loss < self.cursor.best_loss * (1 - _LEAST_IMPROVEMENT)
        if best:
            self.cursor.best_loss, self.cursor.best_epoch = validation_loss, self.epochs_done
        return best, self.epochs_done - self.cursor.best_epoch >= self.schedule.patience


class PartnerFit(Fit[Bottom]):
    def __init__(self, network: Bottom, design: Design, rows: Encoded, schedule: Schedule) -> None:
        super().__init__(network, design, rows, schedule)
        self.optimiser = BottomOptimiser(self.network, schedule.learning_rate, schedule.depth)
        self._in_flight: deque[ForwardPass] = deque()
        self.sent = Sent(rows.training.sample["row"].copy(), design.cut_width)

    def run_ahead(self, step: int) -> Tensor:
        """The activations of a step. It changes no weight, so a pass that is never answered does no harm."""
        if self._clocked_at is None:
            self._clock()
        self._in_flight.append(self.optimiser.forward(Inputs.of(records := self._batch(step), self.group)))
        self.sent.watch(records["row"], self._in_flight[-1].cut)
        return self._in_flight[-1].cut

    @property
    def rows_awaited(self) -> int:
        return len(self._in_flight[0].cut)

    def learn(self, gradient: Tensor) -> None:
        """Trains on the oldest batch in flight."""
        self.optimiser.step(self._in_flight.popleft(), gradient.to(self.group.device))
        self._advance()
