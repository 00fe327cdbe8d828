"""The two ends of the cut layer, where activations and gradients cross as numbers."""

from collections import deque

import numpy as np
from torch import Tensor

from ninefold.evaluation.metrics import Metrics
from ninefold.evaluation.sampling import Rows
from ninefold.jobs.online.learning.audit import OnlineAudit
from ninefold.jobs.online.learning.bottoms import bottom_for
from ninefold.jobs.online.learning.kernel import Array
from ninefold.jobs.online.learning.learner import Learner
from ninefold.jobs.online.learning.plan import Plan
from ninefold.jobs.online.learning.state import Noted
from ninefold.models.file import Model
from ninefold.nn.encoder import Encoder, Records
from ninefold.nn.network import Bottom, Design
from ninefold.nn.wire import DTYPES, expect, pack, unpack
from ninefold.stage.channel import Peer
from ninefold.stage.context import StageContext
from ninefold.v1.learn_pb2 import Activations
from ninefold.v1.online_pb2 import Order


class OnlineLeadEndpoint(Noted):
    """Towards one partner. Batches are numbered from the job's first."""

    noted: tuple[str, ...] = ("answered",)

    def __init__(self, context: StageContext, partner: Peer, joint: Learner) -> None:
        super().__init__()
        self.channel, self.partner, self.answered = context.channel, partner, 0
        self.width, self._dtype = joint.cut_width, DTYPES[joint.plan.settings.wire]
        self.audit = OnlineAudit(self.width)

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


class OnlinePartnerEndpoint(Noted):
    """The counterpart of `OnlineLeadEndpoint`."""

    noted = ("answered",)

    def __init__(self, context: StageContext, plan: Plan, design: Design) -> None:
        super().__init__()
        self.context, self.plan, self.design, self.answered = context, plan, design, 0
        self.awaited: deque[int] = deque()
        """The rows of each batch in flight."""

    def begin(self, encoder: Encoder, key: bytes, earlier: Model | None) -> None:
        self.bottom = bottom_for(
            encoder, self.design, self.context.terms.parties.index(self.context.party), self.plan, key
        )
        self._rows = np.arange(sum(map(len, encoder.table_rows.values())))
        if earlier:
            grown = Bottom(encoder, self.design, self.context.terms.parties.index(self.context.party))
            grown.start_from(earlier.bottom(self.context.party))
            self.bottom.start_from(grown, self._rows)

    async def offer(self, records: Records) -> Tensor:
        values = pack(activations := self.bottom.forward(records), DTYPES[self.plan.settings.wire])
        await self.context.channel.send(
            self.context.lead, Activations(step=self.answered + len(self.awaited), values=values)
        )
        self.awaited.append(len(records))
        return activations

    def learn(self, gradients: bytes) -> None:
        shape = self.awaited.popleft(), self.design.cut_width
        self.bottom.learn(unpack(gradients, self.context.lead, *shape, DTYPES[self.plan.settings.wire]))
        self.answered += 1

    def cut(self, records: Records) -> Tensor:
        return self.bottom.cut(records)

    def weights(self) -> dict[str, Tensor]:
        return self.bottom.weights(self._rows)
