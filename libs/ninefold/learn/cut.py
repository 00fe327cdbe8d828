"""The two ends of the cut layer, where activations and gradients cross as numbers."""

from collections.abc import Iterable

from torch import Tensor, nn

from ninefold.errors import ProtocolError
from ninefold.learn.encoder import Records
from ninefold.learn.fitting import LeadFit, PartnerFit
from ninefold.learn.metrics import Metrics
from ninefold.learn.network import Bottom, LeadNetwork
from ninefold.learn.protection.leak import Audit, Truths
from ninefold.learn.scoring import cut_moments, own_rows
from ninefold.learn.streams import Stream
from ninefold.learn.wire import DTYPES, expect, pack, unpack
from ninefold.v1.learn_pb2 import Activations, Gradients, Moments, RowsToScore
from ninefold.work.channel import Peer
from ninefold.work.step import Step


class LeadEnd(nn.Module):
    """Towards one partner. Its state is part of a checkpoint."""

    def __init__(self, step: Step, partner: Peer) -> None:
        super().__init__()
        self.channel, self.partner = step.channel, partner

    def begin(self, fit: LeadFit, truth: Truths) -> None:
        """Before training, and before a checkpoint is loaded."""
        self.audit = Audit(truth, fit.schedule, fit.design.cut_width)

    async def activations(self, fit: LeadFit, number: int) -> Tensor:
        message = await self.channel.receive(self.partner, Activations)
        expect(self.partner, "step", message.step, number)
        _, start, stop = fit.schedule.batch(number, fit.team.rank)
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

    async def moments(self, network: LeadNetwork, training: Stream) -> Tensor:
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
        return self.audit.figures(fit.team)


class PartnerEnd:
    """The counterpart of `LeadEnd`."""

    def __init__(self, step: Step) -> None:
        self._channel, self._lead = step.channel, step.lead

    async def run_ahead(self, fit: PartnerFit, number: int) -> None:
        values = pack(fit.run_ahead(number), DTYPES[fit.design.settings.wire])
        await self._channel.send(self._lead, Activations(step=number, values=values))

    async def learn(self, fit: PartnerFit, number: int) -> None:
        message, dtype = await self._channel.receive(self._lead, Gradients), DTYPES[fit.design.settings.wire]
        expect(self._lead, "step", message.step, number)
        fit.learn(unpack(message.values, self._lead, fit.rows_awaited, fit.design.cut_width, dtype))

    async def send_moments(self, network: Bottom, training: Stream) -> None:
        await self._channel.send(self._lead, Moments(values=pack(cut_moments(network, training))))

    async def contribute(self, network: Bottom, chunks: Iterable[Records]) -> None:
        first = 0
        for records in own_rows(network.team, chunks):
            await self._channel.send(self._lead, RowsToScore(first=first, values=pack(network.cut(records))))
            first += len(records)
