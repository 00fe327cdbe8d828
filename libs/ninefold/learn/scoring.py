"""Scores rows with a split network, for validation, the holdout and prediction alike.

The lead learns the partners' activations for those rows. Partners learn nothing. A team divides every chunk of
rows between its members.
"""

from collections.abc import AsyncIterator, Iterable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from ninefold.errors import ProtocolError
from ninefold.learn.encoder import Records
from ninefold.learn.evaluation import Scored
from ninefold.learn.fitting import Assess
from ninefold.learn.network import Bottom, LeadNetwork
from ninefold.learn.streams import Stream
from ninefold.learn.team import Team
from ninefold.learn.wire import Diverged, expect, is_finite, pack, unpack
from ninefold.v1.learn_pb2 import Moments, RowsToScore
from ninefold.work.channel import Channel, Peer

_MOST_FIGURES = 3
"""That a task needs of each row, whatever its classes."""


async def score(
    channel: Channel, partners: Sequence[Peer], network: LeadNetwork, chunks: Iterable[Records]
) -> AsyncIterator[tuple[Records, Tensor]]:
    """The lead's side. Gives each chunk with its outputs."""
    first = 0
    for records in _own(network.team, chunks):
        received = []
        for partner in partners:
            message = await channel.receive(partner, RowsToScore)
            expect(partner, "row", message.first, first)
            received.append(unpack(message.values, partner, len(records), network.cut_width))
        outputs, first = network.outputs(records, received), first + len(records)
        if not is_finite(outputs.cpu()):
            raise Diverged
        yield records, outputs


async def contribute(channel: Channel, lead: Peer, bottom: Bottom, chunks: Iterable[Records]) -> None:
    """A partner's side."""
    first = 0
    for records in _own(bottom.team, chunks):
        await channel.send(lead, RowsToScore(first=first, values=pack(bottom.cut(records))))
        first += len(records)


def _own(team: Team, chunks: Iterable[Records]) -> Iterator[Records]:
    """A member with no row of a chunk takes one of no weight, since the others need its part of the tables."""
    for records in chunks:
        if team.rank >= len(records):
            spare = records[:1].copy()
            spare["targets"][:, 1] = 0
            yield spare
        else:
            yield records[team.rank :: team.size]


async def evaluate(
    channel: Channel, partners: Sequence[Peer], network: LeadNetwork, assess: Assess, chunks: Iterable[Records]
) -> Scored:
    """Of the whole team's rows."""
    team, condensed, targets, loss = network.team, [], [np.zeros((0, 3), np.float32)], 0.0
    async for records, outputs in score(channel, partners, network, chunks):
        some, losses = assess(records, outputs)
        condensed.append(some.cpu().numpy())
        targets.append(records["targets"].copy())
        loss += float(losses.cpu().double().numpy() @ targets[-1][:, 1])
    figures, own = np.vstack(condensed or [np.zeros((0, _MOST_FIGURES))]), np.vstack(targets)
    real = own[:, 1] > 0
    scored = Scored(team.stacked(figures[real]), team.stacked(own[real]), float(team.stacked(np.array([loss])).sum()))
    return scored._replace(loss=scored.loss / (scored.weights.sum() or 1))


async def receive_moments(channel: Channel, partners: Sequence[Peer], network: LeadNetwork) -> None:
    """Sets the norm's statistics afresh. Those of past batches would describe weights that partners no longer have."""
    for partner, moments in zip(partners, network.top.moments, strict=True):
        moments.copy_(unpack((await channel.receive(partner, Moments)).values, partner, 2, network.cut_width))
        if (moments[1] < 0).any():
            raise ProtocolError(f"{partner.party} sent a negative variance.")


async def send_moments(channel: Channel, lead: Peer, bottom: Bottom, training: Stream) -> None:
    await channel.send(lead, Moments(values=pack(cut_moments(bottom, training))))


def cut_moments(bottom: Bottom, training: Stream) -> Tensor:
    """The mean and variance of the cut layer."""
    cut = bottom.cut(training.sample)
    mean = cut.mean(0)
    return torch.stack([mean, (cut - mean).square().mean(0)])
