"""GCN (Kipf and Welling, ICLR 2017) and GraphSAGE (Hamilton et al., NeurIPS 2017), on sampled neighbours.

Their sums are one `embedding_bag`, which unlike a scatter makes no copy of each message.
"""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from ninefold.jobs.graph.learning.models import GraphModel
from ninefold.jobs.graph.learning.shared import SharedGraph
from ninefold.jobs.graph.partitions.sampling import Numbers, renumbered
from ninefold.jobs.graph.section import Graph
from ninefold.scratch import scratch

HIDDEN, NEIGHBOURS, DROPOUT = 64, [10, 10], 0.5
MOST_NEIGHBOURS = 256
"""For the final vectors, a node with more neighbours uses a sample of this many."""
_MOST_EXACT = 1 << 28
"""A layer with more messages keeps them in half precision."""


class SampledBlock(NamedTuple):
    """The neighbours of the first nodes of `nodes`."""

    nodes: Numbers
    counts: Numbers
    places: Numbers
    shares: Tensor

    @classmethod
    def around(cls, graph: SharedGraph, nodes: Numbers, most: int, runs: Numbers | None = None) -> "SampledBlock":
        counts, reached, shares = graph.neighbours(nodes, most, runs)
        distinct, places = renumbered(np.concatenate([nodes, reached]))
        return cls(distinct, counts, places[len(nodes) :], torch.from_numpy(shares))

    def mean(self, values: Tensor) -> Tensor:
        places, offsets = torch.from_numpy(self.places), torch.from_numpy(self.counts.cumsum() - self.counts)
        return functional.embedding_bag(places, values, offsets, mode="sum", per_sample_weights=self.shares)


def _rows_of(table: NDArray[Any], rows: Numbers) -> NDArray[Any]:
    return table.take(rows, axis=0)


def dropped(values: Tensor, share: float) -> Tensor:
    """Dropout that draws only for what is not 0, where that is little, as in a bag of words."""
    if not share:
        return values
    if values.requires_grad or 8 * np.count_nonzero(values.numpy()[:64]) > values[:64].numel():
        return values * (torch.rand(values.shape) >= share) / (1 - share)
    flat = values.numpy().reshape(-1)
    places = np.flatnonzero(flat != 0)
    flat[places] *= (torch.rand(len(places)).numpy() >= share) / (1 - share)
    return values


class Attributed(GraphModel):
    """A node starts from its attributes. Without any of its own, or without labels to learn, it also has a vector."""

    supervised = True

    def __init__(self, graph: SharedGraph, settings: Graph, width: int) -> None:
        super().__init__(graph, settings, width)
        self.hidden, self._classifies = settings.hidden or HIDDEN, settings.task == "classify"
        remembers = not graph.layout.described or settings.task == "link"
        self.identities = self.table(settings.embedding) if remembers else None
        self.inputs = graph.layout.width + (settings.embedding if remembers else 0)

    @property
    def dropout(self) -> float:
        return DROPOUT if self.training and self._classifies else 0

    def start(self, nodes: Numbers) -> Tensor:
        parts = [self.identities(nodes)] if self.identities else []
        if self.graph.layout.width:
            (attributes,) = self.graph.look_up(nodes, lambda rows: self.graph.shard.attributes.take(rows, axis=0))
            parts.append(torch.from_numpy(attributes).float())
        return dropped(torch.cat(parts, dim=1) if parts[1:] else parts[0], self.dropout)


class Convolution(Attributed):
    def __init__(self, graph: SharedGraph, settings: Graph, width: int) -> None:
        super().__init__(graph, settings, width)
        self._most, self._sage = settings.neighbours or NEIGHBOURS, settings.model == "sage"
        widths = list(itertools.pairwise([self.inputs, *[self.hidden] * (len(self._most) - 1), width]))
        self.theirs = nn.ModuleList(nn.Linear(*pair, bias=False) for pair in widths)
        self.own = nn.ModuleList(nn.Linear(*pair, bias=False) for pair in widths if self._sage)
        self.biases = nn.ParameterList(torch.zeros(outputs) for _, outputs in widths)

    def forward(self, nodes: Numbers) -> Tensor:
        blocks: list[SampledBlock] = []
        for most in self._most:
            blocks.insert(0, SampledBlock.around(self.graph, blocks[0].nodes if blocks else nodes, most))
        values = self.start(blocks[0].nodes)
        for number, block in enumerate(blocks):
            values = self._layer(number, block, self._messages(number, values), values[: len(block.counts)])
        return values

    def everything(self) -> Iterator[Tensor]:
        """Goes a layer at a time, so that each node's values are computed once. Only messages are read at random."""
        graph, shard, last = self.graph, self.graph.shard, len(self.biases) - 1
        sent = kept = np.zeros((0, 0), np.float32)
        for number, bias in enumerate(self.biases):
            count = shard.count if number < last else 0
            width = self._messages(number + 1, torch.zeros(0, len(bias))).shape[1] if number < last else 0
            to_send = scratch((count, width), np.float32 if graph.nodes * width < _MOST_EXACT else np.float16)
            to_keep = scratch((count, len(bias)), np.float32, in_order=True)
            for nodes in self.own_chunks():
                block, rows = SampledBlock.around(graph, nodes, MOST_NEIGHBOURS), nodes - shard.first
                if number:
                    messages = torch.from_numpy(graph.look_up(block.nodes, partial(_rows_of, sent))[0]).float()
                    values = self._layer(number, block, messages, torch.from_numpy(kept[rows]))
                else:
                    values = self.start(block.nodes)
                    values = self._layer(number, block, self._messages(number, values), values[: len(nodes)])
                if number == last:
                    yield values
                else:
                    to_send[rows], to_keep[rows] = self._messages(number + 1, values).numpy(), values.numpy()
            sent, kept = to_send, to_keep

    def _messages(self, number: int, values: Tensor) -> Tensor:
        """Where the layer narrows a lot, that repays multiplying every neighbour before the sum."""
        narrows = values.shape[1] > 2 * len(self.biases[number])
        messages: Tensor = self.theirs[number](values) if narrows else values
        return messages

    def _layer(self, number: int, block: SampledBlock, messages: Tensor, own: Tensor) -> Tensor:
        if self._sage:
            summed = block.mean(messages)
        else:
            strengths = torch.from_numpy(self.graph.look_up(block.nodes, self.graph.shard.strengths)[0])[:, None]
            scales, count = (strengths + 1).rsqrt(), len(own)
            scaled = messages * scales
            summed = (block.mean(scaled) * strengths[:count] + scaled[:count]) * scales[:count]
        outputs: Tensor = (summed if summed.shape != own.shape else self.theirs[number](summed)) + self.biases[number]
        if self._sage:
            outputs = outputs + self.own[number](own)
        return outputs if number + 1 == len(self.biases) else dropped(outputs.relu(), self.dropout)
