"""The ends of the cut layer under `encrypted`, where each batch is one step of the source layer. It needs the extra."""

import math

import numpy as np
from torch import Tensor

from ninefold.learn.encoder import Encoder, Records
from ninefold.learn.encrypted.ends import NO_LEAK, EncryptedPartnerEnd, LeadLayer
from ninefold.learn.metrics import Metrics
from ninefold.learn.model import Model
from ninefold.learn.online.ends import LeadEnd, PartnerEnd
from ninefold.learn.online.kernel import Array
from ninefold.learn.online.learner import Learner
from ninefold.learn.online.plan import usual_rate
from ninefold.learn.streams import CHUNK_ROWS
from ninefold.work.channel import Peer
from ninefold.work.step import Step

_SQUARES_OVER = 2048
_USUAL_STEP = 0.004
"""About how far a weight moves for a full batch, at the default learning rate."""


class EncryptedLead(LeadEnd):
    noted = ("answered", "events", "square")

    def __init__(self, step: Step, partner: Peer, joint: Learner) -> None:
        super().__init__(step, partner, joint)
        self._layer, self._plan = LeadLayer(step, partner), joint.plan
        self._shares = joint.source_shares[step.partners.index(partner)]
        self._shares.copy_(self._layer.first_shares(self._plan.settings.seed, self.width))
        self.events, self.square = 0, 0.0
        """The running mean of a gradient's square. One batch's own would give a small batch's labels equal weight."""

    async def open(self) -> None:
        await self._layer.open()
        self._packing = self._layer.packing(self._plan.batch_size, self.width)

    async def ask(self, places: Array) -> None:
        await super().ask(places)
        await self._layer.send_share(self.answered, self._shares, self._packing)

    async def activations(self, rows: int) -> Tensor:
        return await self._layer.outputs(self.answered, rows, self.width, self._packing)

    async def answer(self, activations: Tensor, gradient: Tensor, labelled: Array, truth: Array) -> None:
        plan = self._plan
        self.events += len(gradient)
        share = min(len(gradient) / min(self.events, _SQUARES_OVER), 1)
        self.square += share * (float(gradient.square().mean()) - self.square)
        rate = _USUAL_STEP * plan.learning_rate / usual_rate(plan.settings)
        steps = gradient * (-rate / max(math.sqrt(self.square * plan.batch_size), 1e-30))
        await self._layer.descend(self.answered, self._shares, steps, self._packing)
        self.answered += 1

    def leak(self) -> Metrics:
        return dict(NO_LEAK)


class EncryptedPartner(PartnerEnd):
    def begin(self, encoder: Encoder, records: Records, earlier: Model | None) -> None:
        self._layer = EncryptedPartnerEnd(self.step)
        self.source = self._layer.new_source(
            self.design, np.split(records, range(CHUNK_ROWS, len(records), CHUNK_ROWS))
        )

    async def open(self) -> None:
        await self._layer.open(self.source)

    async def offer(self, records: Records) -> None:
        await self._layer.take_step(self.answered, self.source, self.source.fixed_inputs(records), self.plan.batch_size)
        self.answered += 1

    def cut(self, records: Records) -> Tensor:
        return self.source.cut(records)

    def weights(self) -> dict[str, Tensor]:
        return self.source.state_dict()
