"""Scores rows with a split network, for validation, the holdout and prediction alike.

The lead learns the partners' activations for those rows. Partners learn nothing.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from ninefold.errors import ProtocolError
from ninefold.learn.features import Inputs
from ninefold.learn.network import Bottom, LeadNetwork
from ninefold.learn.sampling import Rows
from ninefold.learn.wire import Diverged, expect, is_finite, pack, unpack
from ninefold.v1.learn_pb2 import Moments, RowsToScore
from ninefold.work.channel import Channel, Peer

CHUNK_ROWS = 2048
_MOMENT_ROWS = 2048


async def score(
    channel: Channel, partners: Sequence[Peer], network: LeadNetwork, inputs: Inputs, rows: Rows
) -> NDArray[np.float32]:
    """The lead's side. Returns logits."""
    logits = torch.empty(len(rows))
    for first in range(0, len(rows), CHUNK_ROWS):
        chunk, received = rows[first : first + CHUNK_ROWS], []
        for partner in partners:
            message = await channel.receive(partner, RowsToScore)
            expect(partner, "row", message.first, int(chunk[0]))
            received.append(unpack(message.values, partner, len(chunk), network.cut_width))
        logits[first : first + CHUNK_ROWS] = network.logits(inputs.take(chunk), received)
    if not is_finite(logits):
        raise Diverged
    return logits.numpy()


async def contribute(channel: Channel, lead: Peer, bottom: Bottom, inputs: Inputs, rows: Rows) -> None:
    """A partner's side."""
    for first in range(0, len(rows), CHUNK_ROWS):
        chunk = rows[first : first + CHUNK_ROWS]
        with torch.no_grad():
            cut = bottom.forward(inputs.take(chunk))
        await channel.send(lead, RowsToScore(first=int(chunk[0]), values=pack(cut)))


async def receive_moments(channel: Channel, partners: Sequence[Peer], network: LeadNetwork) -> None:
    """Sets the norm's statistics afresh. Those of past batches would describe weights that partners no longer have."""
    for partner, moments in zip(partners, network.top.moments, strict=True):
        moments.copy_(unpack((await channel.receive(partner, Moments)).values, partner, 2, network.cut_width))
        if (moments[1] < 0).any():
            raise ProtocolError(f"{partner.party} sent a negative variance.")


async def send_moments(channel: Channel, lead: Peer, bottom: Bottom, inputs: Inputs, training: Rows) -> None:
    await channel.send(lead, Moments(values=pack(cut_moments(bottom, inputs, training))))


@torch.no_grad()
def cut_moments(bottom: Bottom, inputs: Inputs, training: Rows) -> torch.Tensor:
    """The mean and variance of the cut layer, over rows spread evenly through the training rows."""
    sample = training[:: -(-len(training) // _MOMENT_ROWS)].copy()
    cut = bottom.forward(inputs.take(sample))
    mean = cut.mean(0)
    return torch.stack([mean, (cut - mean).square().mean(0)])
