"""The cut-layer endpoints of online learning, which tie the exchange to the lead's orders."""

from collections import deque

import numpy as np
from torch import Tensor

from ninefold.evaluation.metrics import Metrics
from ninefold.evaluation.sampling import Rows
from ninefold.jobs.online.learning.audit import OnlineAudit
from ninefold.jobs.online.learning.bottoms import bottom_for
from ninefold.jobs.online.learning.kernel import Array
from ninefold.jobs.online.learning.plan import Plan
from ninefold.jobs.online.learning.state import Noted
from ninefold.models.file import Model
from ninefold.nn.encoder import Encoder, Records
from ninefold.nn.network import Bottom, Design
from ninefold.protection.plain.exchange import LeadExchange, PartnerExchange
from ninefold.stage.channel import Peer
from ninefold.stage.context import StageContext
from ninefold.v1.online_pb2 import Order


class OnlineLeadEndpoint(Noted):
    """The lead's endpoint towards one partner. Batches are numbered from the job's first."""

    noted: tuple[str, ...] = ("answered",)

    def __init__(self, context: StageContext, partner: Peer, design: Design) -> None:
        super().__init__()
        self._exchange, self.answered = LeadExchange(context.channel, partner, design), 0
        self.audit = OnlineAudit(design.cut_width)

    async def ask(self, row_indices: Rows) -> None:
        await self._exchange.channel.send(self._exchange.partner, Order(rows=row_indices.astype("<i8").tobytes()))

    async def activations(self, rows: int) -> Tensor:
        return await self._exchange.activations(self.answered, rows)

    async def answer(self, activations: Tensor, gradient: Tensor, labelled: Array, truth: Array) -> None:
        """`truth` is the label as a yes or no."""
        sent = await self._exchange.answer(gradient, lambda values: Order(gradients=values))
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
        self._exchange = PartnerExchange(context.channel, context.lead, design)
        self.awaited: deque[int] = deque()
        """The number of rows of each batch in flight."""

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
        activations = self.bottom.forward(records)
        await self._exchange.offer(self.answered + len(self.awaited), activations)
        self.awaited.append(len(records))
        return activations

    def learn(self, gradients: bytes) -> None:
        self.bottom.learn(self._exchange.gradient(gradients, self.awaited.popleft()))
        self.answered += 1

    def cut(self, records: Records) -> Tensor:
        return self.bottom.cut(records)

    def weights(self) -> dict[str, Tensor]:
        return self.bottom.weights(self._rows)
