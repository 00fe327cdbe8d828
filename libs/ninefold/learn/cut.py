"""The two ends of the cut layer, where activations and gradients cross as numbers. See also `encrypted.ends`."""

from collections.abc import Iterable
from typing import Any, Protocol

from torch import Tensor, nn

from ninefold.errors import ProtocolError
from ninefold.learn.encoder import Records
from ninefold.learn.fitting import Fit, LeadFit, PartnerFit
from ninefold.learn.metrics import Metrics
from ninefold.learn.model import Model
from ninefold.learn.network import Bottom, Design, LeadNetwork
from ninefold.learn.protection.leak import Audit, Truths
from ninefold.learn.protection.noise import Isotropic, Marvell
from ninefold.learn.schedule import Schedule
from ninefold.learn.scoring import cut_moments, own_rows
from ninefold.learn.streams import Encoded, Stream
from ninefold.learn.wire import DTYPES, expect, pack, unpack
from ninefold.v1.learn_pb2 import Activations, Gradients, Moments, RowsToScore
from ninefold.work.channel import Peer
from ninefold.work.step import Step


class LeadEnd(nn.Module):
    """Towards one partner. Its state is part of a checkpoint."""

    def __init__(self, step: Step, partner: Peer) -> None:
        super().__init__()
        self.channel, self.partner, self.secret = step.channel, partner, step.secret

    def begin(self, fit: LeadFit, truth: Truths) -> None:
        """Before training, and before a checkpoint is loaded."""
        width, settings = fit.design.cut_width, fit.schedule.settings
        noise = Isotropic if settings.task == "policy" else Marvell
        self.noise = noise(self.secret("gradient noise"), width) if settings.protection == "noise" else None
        self.audit = Audit(truth, fit.schedule, width)

    async def open(self) -> None:
        """Before anything crosses."""

    async def activations(self, fit: LeadFit, number: int) -> Tensor:
        message = await self.channel.receive(self.partner, Activations)
        expect(self.partner, "step", message.step, number)
        _, start, stop = fit.schedule.batch(number, fit.team.rank)
        dtype = DTYPES[fit.schedule.settings.wire]
        return unpack(message.values, self.partner, stop - start, fit.design.cut_width, dtype)

    async def answer(self, fit: LeadFit, number: int, activations: Tensor, gradient: Tensor) -> None:
        if self.noise:
            gradient = self.noise.perturb(gradient, fit.batch["targets"][:, 0] > 0, number)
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


class PartnerEnd(Protocol):
    """The counterpart of `LeadEnd`. A network is one that this end has made or loaded."""

    def begin(self, design: Design, rows: Encoded, schedule: Schedule, earlier: Model | None) -> Fit[Any]: ...

    def load(self, model: Model) -> nn.Module: ...

    async def open(self, network: Any) -> None: ...

    async def run_ahead(self, number: int) -> None: ...

    async def learn(self, number: int) -> None: ...

    async def send_moments(self, network: Any, training: Stream) -> None: ...

    async def contribute(self, network: Any, chunks: Iterable[Records]) -> None: ...


class ClearEnd:
    def __init__(self, step: Step) -> None:
        self._channel, self._lead, self._party = step.channel, step.lead, step.party
        self._position = step.terms.parties.index(step.party)

    def begin(self, design: Design, rows: Encoded, schedule: Schedule, earlier: Model | None) -> PartnerFit:
        bottom = Bottom(rows.encoder, design, self._position)
        if earlier:
            bottom.start_from(self.load(earlier))
        self._fit, self._dtype = PartnerFit(bottom, design, rows, schedule), DTYPES[design.settings.wire]
        return self._fit

    def load(self, model: Model) -> Bottom:
        return model.bottom(self._party)

    async def open(self, network: Bottom) -> None:
        pass

    async def run_ahead(self, number: int) -> None:
        values = pack(self._fit.run_ahead(number), self._dtype)
        await self._channel.send(self._lead, Activations(step=number, values=values))

    async def learn(self, number: int) -> None:
        message, fit = await self._channel.receive(self._lead, Gradients), self._fit
        expect(self._lead, "step", message.step, number)
        fit.learn(unpack(message.values, self._lead, fit.rows_awaited, fit.design.cut_width, self._dtype))

    async def send_moments(self, network: Bottom, training: Stream) -> None:
        await self._channel.send(self._lead, Moments(values=pack(cut_moments(network, training))))

    async def contribute(self, network: Bottom, chunks: Iterable[Records]) -> None:
        first = 0
        for records in own_rows(network.team, chunks):
            await self._channel.send(self._lead, RowsToScore(first=first, values=pack(network.cut(records))))
            first += len(records)
