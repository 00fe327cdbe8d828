"""What a partner's worker holds while it trains its bottom of a split network."""

from collections import deque

from torch import Tensor

from ninefold.nn.encoded_rows import Encoded
from ninefold.nn.fitting import Fit
from ninefold.nn.network import Bottom, Design, NetworkInputs
from ninefold.nn.optimisers import BottomOptimiser, ForwardPass
from ninefold.nn.schedule import Schedule
from ninefold.protection.audit.exposure import Sent


class PartnerFit(Fit[Bottom]):
    def __init__(self, network: Bottom, design: Design, rows: Encoded, schedule: Schedule) -> None:
        super().__init__(network, design, rows, schedule)
        self.optimiser = BottomOptimiser(self.network, schedule.learning_rate, schedule.depth)
        self._in_flight: deque[ForwardPass] = deque()
        self.sent = Sent(rows.training.sample["row"].copy(), design.cut_width)

    def run_ahead(self, step: int) -> Tensor:
        """Returns the activations of a step. It changes no weight, so a pass that is never answered does no harm."""
        if self._clocked_at is None:
            self._clock()
        self._in_flight.append(self.optimiser.forward(NetworkInputs.of(records := self._batch(step), self.group)))
        self.sent.watch(records["row"], self._in_flight[-1].cut)
        return self._in_flight[-1].cut

    @property
    def rows_awaited(self) -> int:
        return len(self._in_flight[0].cut)

    def learn(self, gradient: Tensor) -> None:
        """Trains on the oldest batch in flight."""
        self.optimiser.step(self._in_flight.popleft(), gradient.to(self.group.device))
        self._advance()
