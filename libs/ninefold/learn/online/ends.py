"""The two ends of the cut layer, where activations and gradients cross as numbers."""

from collections import deque

import numpy as np
from torch import Tensor

from ninefold.learn.encoder import Encoder, Records
from ninefold.learn.metrics import Metrics
from ninefold.learn.model import Model
from ninefold.learn.network import Bottom, Design
from ninefold.learn.online.audit import Audit
from ninefold.learn.online.bottoms import bottom_for
from ninefold.learn.online.kernel import Array
from ninefold.learn.online.learner import Learner
from ninefold.learn.online.plan import Plan
from ninefold.learn.online.state import Noted
from ninefold.learn.sampling import Rows
from ninefold.learn.wire import DTYPES, expect, pack, unpack
from ninefold.v1.learn_pb2 import Activations
from ninefold.v1.online_pb2 import Order
from ninefold.work.channel import Peer
from ninefold.work.step import Step


class LeadEnd(Noted):
    """Towards one partner. Batches are numbered from the job's first."""

    noted: tuple[str, ...] = ("answered",)

    def __init__(self, step: Step, partner: Peer, joint: Learner) -> None:
        super().__init__()
        self.channel, self.partner, self.answered = step.channel, partner, 0
        self.width, self._dtype = joint.cut_width, DTYPES[joint.plan.settings.wire]
        self.audit = Audit(self.width)

    async def ask(self, places: Rows) -> None:
        await self.channel.send(self.partner, Order(rows=places.astype("<i8").tobytes()))

    async def activations(self, rows: int) -> Tensor:
        message = await self.channel.receive(self.partner, Activations)
        expect(self.partner, "step", message.step, self.answered)
        return unpack(message.values, self.partner, rows, self.width, self._dtype)

    async def answer(self, activations: Tensor, gradient: Tensor, labelled: Array, truth: Array) -> None:
        """`truth` is the label as a yes or no."""
        sent = gradient.to(self._dtype)
        await self.channel.send(self.partner, Order(gradients=pack(sent, sent.dtype)))
        self.audit.watch(activations.numpy()[labelled], sent.float().numpy()[labelled], truth[labelled])
        self.answered += 1

    def leak(self) -> Metrics:
        return self.audit.figures()


class PartnerEnd(Noted):
    """The counterpart of `LeadEnd`."""

    noted = ("answered",)

    def __init__(self, step: Step, plan: Plan, design: Design) -> None:
        super().__init__()
        self.step, self.plan, self.design, self.answered = step, plan, design, 0
        self.awaited: deque[int] = deque()
        """The rows of each batch in flight."""

    def begin(self, encoder: Encoder, key: bytes, earlier: Model | None) -> None:
        self.bottom = bottom_for(encoder, self.design, self.step.terms.parties.index(self.step.party), self.plan, key)
        self._rows = np.arange(sum(map(len, encoder.table_rows.values())))
        if earlier:
            grown = Bottom(encoder, self.design, self.step.terms.parties.index(self.step.party))
            grown.start_from(earlier.bottom(self.step.party))
            self.bottom.start_from(grown, self._rows)

    async def offer(self, records: Records) -> Tensor:
        values = pack(activations := self.bottom.forward(records), DTYPES[self.plan.settings.wire])
        await self.step.channel.send(self.step.lead, Activations(step=self.answered + len(self.awaited), values=values))
        self.awaited.append(len(records))
        return activations

    def learn(self, gradients: bytes) -> None:
        shape = self.awaited.popleft(), self.design.cut_width
        self.bottom.learn(unpack(gradients, self.step.lead, *shape, DTYPES[self.plan.settings.wire]))
        self.answered += 1

    def cut(self, records: Records) -> Tensor:
        return self.bottom.cut(records)

    def weights(self) -> dict[str, Tensor]:
        return self.bottom.weights(self._rows)
