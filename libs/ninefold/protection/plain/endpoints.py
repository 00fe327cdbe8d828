"""The two ends of the cut layer, where activations and gradients cross as numbers."""

from collections.abc import Iterable

from torch import Tensor, nn

from ninefold.errors import ProtocolError
from ninefold.evaluation.metrics import Metrics
from ninefold.nn.encoded_rows import EncodedSplit
from ninefold.nn.encoder import Records
from ninefold.nn.fitting import LeadFit, PartnerFit
from ninefold.nn.network import Bottom, LeadNetwork
from ninefold.nn.scoring import cut_moments, own_rows
from ninefold.nn.wire import DTYPES, expect, pack, unpack
from ninefold.protection.audit.leak import LeakAudit, Truths
from ninefold.stage.channel import Peer
from ninefold.stage.context import StageContext
from ninefold.v1.learn_pb2 import Activations, Gradients, Moments, RowsToScore


class LeadEndpoint(nn.Module):
    """Towards one partner. Its state is part of a checkpoint."""

    def __init__(self, context: StageContext, partner: Peer) -> None:
        super().__init__()
        self.channel, self.partner = context.channel, partner

    def begin(self, fit: LeadFit, truth: Truths) -> None:
        """Before training, and before a checkpoint is loaded."""
        self.audit = LeakAudit(truth, fit.schedule, fit.design.cut_width)

    async def activations(self, fit: LeadFit, number: int) -> Tensor:
        message = await self.channel.receive(self.partner, Activations)
        expect(self.partner, "step", message.step, number)
        _, start, stop = fit.schedule.batch(number, fit.group.rank)
        dtype = DTYPES[fit.schedule.settings.wire]
        return unpack(message.values, self.partner, stop - start, fit.design.cut_width, dtype)

    async def answer(self, fit: LeadFit, number: int, activations: Tensor, gradient: Tensor) -> None:
        sent = gradient.to(DTYPES[fit.schedule.settings.wire]).cpu()
        await self.channel.send(self.partner, Gradients(step=number, values=pack(sent, sent.dtype)))
        self.audit.watch(number, fit.batch["row"], activations, sent)

    async def discard(self, fit: LeadFit, span: range) -> None:
        """After the last epoch: the partner ran ahead rather than wait for the verdict."""
        for number in span[: fit.schedule.depth + 1]:
            await self.activations(fit, number)

    async def moments(self, network: LeadNetwork, training: EncodedSplit) -> Tensor:
        message = await self.channel.receive(self.partner, Moments)
        moments = unpack(message.values, self.partner, 2, network.cut_width)
        if (moments[1] < 0).any():
            raise ProtocolError(f"{self.partner.party} sent a negative variance.")
        return moments

    async def scored(self, network: LeadNetwork, first: int, rows: int) -> Tensor:
        """The activations of the next rows of one pass, in which `first` counts from 0."""
        message = await self.channel.receive(self.partner, RowsToScore)
        expect(self.partner, "row", message.first, first)
        return unpack(message.values, self.partner, rows, network.cut_width)

    def leak(self, fit: LeadFit) -> Metrics:
        return self.audit.figures(fit.group)


class PartnerEndpoint:
    """The counterpart of `LeadEndpoint`."""

    def __init__(self, context: StageContext) -> None:
        self._channel, self._lead = context.channel, context.lead

    async def run_ahead(self, fit: PartnerFit, number: int) -> None:
        values = pack(fit.run_ahead(number), DTYPES[fit.design.settings.wire])
        await self._channel.send(self._lead, Activations(step=number, values=values))

    async def learn(self, fit: PartnerFit, number: int) -> None:
        message, dtype = await self._channel.receive(self._lead, Gradients), DTYPES[fit.design.settings.wire]
        expect(self._lead, "step", message.step, number)
        fit.learn(unpack(message.values, self._lead, fit.rows_awaited, fit.design.cut_width, dtype))

    async def send_moments(self, network: Bottom, training: EncodedSplit) -> None:
        await self._channel.send(self._lead, Moments(values=pack(cut_moments(network, training))))

    async def contribute(self, network: Bottom, chunks: Iterable[Records]) -> None:
        first = 0
        for records in own_rows(network.group, chunks):
            await self._channel.send(self._lead, RowsToScore(first=first, values=pack(network.cut(records))))
            first += len(records)
