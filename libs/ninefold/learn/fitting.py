"""What one party holds while it trains, with no I/O. All that a checkpoint needs is behind `state_dict`."""

import copy
import math
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Generic, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from ninefold.learn.features import Encoder
from ninefold.learn.network import Bottom, LeadNetwork
from ninefold.learn.optimisers import Adam, BottomOptimiser, ForwardPass, forward_pass, update_average
from ninefold.learn.schedule import Schedule
from ninefold.learn.wire import Diverged
from ninefold.tables.snapshot import Snapshot

Network = TypeVar("Network", bound=nn.Module)

_DIVERGED_LOSS = 100.0
_LEAST_IMPROVEMENT = 1e-4


@dataclass
class Cursor:
    step: int = 0
    finished: bool = False
    seconds: float = 0.0
    """From the first batch to the latest, over all attempts. It is reported, and shapes nothing."""
    epoch_loss: float = 0.0
    best_loss: float = math.inf
    best_epoch: int = 0


class Fit(nn.Module, Generic[Network]):
    """`network` is being trained, `average` follows it and is evaluated, and `kept` is the best average so far."""

    def __init__(self, network: Network, encoder: Encoder, snapshot: Snapshot, schedule: Schedule) -> None:
        super().__init__()
        self.network = network
        self.average = copy.deepcopy(network)
        self.kept = copy.deepcopy(network)
        self.encoder = encoder
        self.inputs = encoder.encode(snapshot.features, len(schedule.roles))
        self.schedule = schedule
        self.cursor = Cursor()
        self._clocked_at: float | None = None

    @property
    def epochs_done(self) -> int:
        return self.schedule.epochs_done(self.cursor.step)

    def keep(self) -> None:
        self.kept.load_state_dict(self.average.state_dict())

    def report(self) -> dict[str, int | float | str]:
        rows = len(self.schedule.training)
        return {
            "rows": rows,
            "rows_per_second": round(rows * self.epochs_done / self.cursor.seconds, 1),
            "seconds": round(self.cursor.seconds, 3),
            "epochs": self.epochs_done,
            "holdout_rows": len(self.schedule.holdout),
            "batch_size": self.schedule.batch_size,
            "pipeline": self.schedule.depth,
            "protection": self.schedule.settings.protection,
        }

    def get_extra_state(self) -> Tensor:
        return torch.tensor(list(asdict(self.cursor).values()), dtype=torch.float64)

    def set_extra_state(self, state: Tensor) -> None:
        defaults = asdict(Cursor()).values()
        self.cursor = Cursor(*(type(default)(value) for default, value in zip(defaults, state.tolist(), strict=True)))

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
    def __init__(self, snapshot: Snapshot, labels: NDArray[np.float32], schedule: Schedule, partners: int) -> None:
        encoder = Encoder.fit(snapshot.features, snapshot.people, schedule.training)
        network = LeadNetwork(encoder, schedule.settings, partners)
        network.top.start_from(labels[schedule.training])
        super().__init__(network, encoder, snapshot, schedule)
        self.labels = labels
        self.bottom_optimiser = BottomOptimiser(network.bottom, schedule.learning_rate, depth=0)
        self.top_optimiser = Adam(network.top.parameters(), schedule.learning_rate)

    def learn(self, received: Sequence[Tensor]) -> Sequence[Tensor]:
        """Trains on the next batch, given each partner's activations, and returns their gradients."""
        self._clock()
        rows = self.schedule.batch(self.cursor.step)
        own = forward_pass(self.network.bottom, self.inputs.take(rows))
        cuts = [cut.detach().requires_grad_() for cut in (own.cut, *received)]
        logits = self.network.top.forward(cuts[0], cuts[1:], training=True)
        loss = functional.binary_cross_entropy_with_logits(logits, torch.from_numpy(self.labels[rows]))
        if not loss.item() < _DIVERGED_LOSS:
            raise Diverged
        gradients = torch.autograd.grad(loss, [*cuts, *self.network.top.parameters()])
        self.top_optimiser.step(gradients[len(cuts) :])
        self.bottom_optimiser.step(own, gradients[0])
        if self.schedule.follows_epoch(self.cursor.step):
            self.cursor.epoch_loss = 0.0
        self.cursor.epoch_loss += loss.item() / self.schedule.steps_per_epoch
        self._advance()
        return gradients[1 : len(cuts)]

    def judge(self, validation_loss: float) -> tuple[bool, bool]:
        """Whether the epoch just ended is the best so far, and whether to stop."""
        best = validation_loss < self.cursor.best_loss * (1 - _LEAST_IMPROVEMENT)
        if best:
            self.cursor.best_loss, self.cursor.best_epoch = validation_loss, self.epochs_done
        return best, self.epochs_done - self.cursor.best_epoch >= self.schedule.patience


class PartnerFit(Fit[Bottom]):
    def __init__(self, snapshot: Snapshot, schedule: Schedule, position: int) -> None:
        encoder = Encoder.fit(snapshot.features, snapshot.people, schedule.training)
        super().__init__(Bottom(encoder, schedule.settings, position), encoder, snapshot, schedule)
        self.optimiser = BottomOptimiser(self.network, schedule.learning_rate, schedule.depth)
        self._in_flight: deque[ForwardPass] = deque()

    def run_ahead(self, step: int) -> Tensor:
        """The activations of a step. It changes no weight, so a pass that is never answered does no harm."""
        if self._clocked_at is None:
            self._clock()
        self._in_flight.append(forward_pass(self.network, self.inputs.take(self.schedule.batch(step))))
        return self._in_flight[-1].cut

    @property
    def rows_awaited(self) -> int:
        return len(self._in_flight[0].cut)

    def learn(self, gradient: Tensor) -> None:
        """Trains on the oldest batch in flight."""
        self.optimiser.step(self._in_flight.popleft(), gradient)
        self._advance()
