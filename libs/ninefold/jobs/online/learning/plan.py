"""What the terms leave to the lead, and how many events it takes at a time.

A lot is the run of events that the lead takes from its feed at once. It is learned as several batches.
"""

import math
from typing import NamedTuple, Self

from ninefold.errors import InputError, ProtocolError
from ninefold.evaluation.report import train_section
from ninefold.jobs.online.section import Online
from ninefold.nn.schedule import check_outputs
from ninefold.report.train_section import TrainSection
from ninefold.v1.online_pb2 import OnlinePlan

_DEEP_RATE, _FTRL_RATE = 0.0005, 0.05
_HIGHEST_RATE = 100.0
_BATCH = 64
_BATCHES_A_LOT, _LARGEST_LOT = 32, 65_536
_LINEAR_LOT = 16_384
_L1, _L2 = 0.0, 1.0
_FIRST_OF_A_STREAM = 5000
_ENOUGH_FIRST_OF_A_FILE, _MOST_FIRST_OF_A_FILE = 2000, 200_000


class Plan(NamedTuple):
    settings: Online
    batch_size: int
    learning_rate: float

    @classmethod
    def choose(cls, settings: Online) -> Self:
        usual = usual_rate(settings)
        if (settings.learning_rate or usual) > _HIGHEST_RATE:
            raise InputError(f"Learning would diverge. Lower `learning_rate` under [online]: try {usual}.")
        return cls(settings, settings.batch_size or _BATCH, settings.learning_rate or usual)

    def message(self, outputs: int) -> OnlinePlan:
        told = 0 if self.settings.as_training().most_numbers else outputs
        return OnlinePlan(batch_size=self.batch_size, learning_rate=self.learning_rate, outputs=told)

    @classmethod
    def accept(cls, plan: OnlinePlan, settings: Online) -> Self:
        """Reads the lead's plan at a partner. The plan must keep to the terms that the partner approved."""
        for key in ("batch_size", "learning_rate"):
            if getattr(settings, key) not in (None, getattr(plan, key)):
                raise ProtocolError(f"The lead's plan has another `{key}` than the approved terms.")
        if not (2 <= plan.batch_size <= (settings.batch_size or 1024) and 0 < plan.learning_rate <= _HIGHEST_RATE):
            raise ProtocolError("The lead's plan has a batch size or a learning rate that a lead may not choose.")
        check_outputs(plan.outputs, settings.as_training())
        return cls(settings, plan.batch_size, plan.learning_rate)

    @property
    def depth(self) -> int:
        """How many batches the lead asks for ahead."""
        return 0 if self.settings.level.one_pass else self.settings.pipeline or 0

    @property
    def first_passes(self) -> int:
        """How often a new joint model goes over the first events. A deep one needs more steps to use the scores."""
        return 1 if self.settings.model == "linear" else 2

    def rule(self) -> list[float]:
        """Returns FTRL's alpha, l1 and l2."""
        l1, l2 = self.settings.l1, self.settings.l2
        return [self.learning_rate, _L1 if l1 is None else l1, _L2 if l2 is None else l2]

    def fit_after(self, matched: int | None) -> int:
        """On how many matched events the partners' layers are fitted. A stream's number of those is None.

        A later fit is better, but the events before it get no joint score. So a file gives a tenth of its events, and
        a small file up to a fifth.
        """
        if self.settings.fit_after or matched is None:
            return self.settings.fit_after or _FIRST_OF_A_STREAM
        fifth, tenth = math.ceil(matched / 5), math.ceil(matched / 10)
        return min(fifth, max(tenth, _ENOUGH_FIRST_OF_A_FILE), _MOST_FIRST_OF_A_FILE)

    def pace(self, events: int) -> float:
        """Adam's steps are of one size, whatever the batch. A few events move the weights by this share of that."""
        return math.sqrt(min(events / self.batch_size, 1))

    def report(self, rows: int, seconds: float) -> TrainSection:
        settings = self.settings
        section = train_section(
            rows=rows,
            passes=1,
            seconds=seconds,
            batch_size=self.batch_size,
            protection=settings.protection,
            epsilon=settings.epsilon,
        )
        section.pipeline = self.depth
        return section

    def lot(self, *, alone: bool) -> int:
        if alone and self.settings.model == "linear":
            return _LINEAR_LOT
        return max(min(self.batch_size * _BATCHES_A_LOT * (1 + self.depth // 8), _LARGEST_LOT), self.batch_size)


def usual_rate(settings: Online) -> float:
    return _FTRL_RATE if settings.model == "linear" else _DEEP_RATE
