"""What all graph models have in common, and the two that are only a table: node2vec and LINE."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ninefold.jobs.graph.learning.shared import SharedGraph
from ninefold.jobs.graph.learning.tables import NodeTable
from ninefold.jobs.graph.partitions.sampling import Numbers
from ninefold.jobs.graph.section import Graph
from ninefold.scratch import trim

WALK_LENGTH, WINDOW = 20, 3
NODES_AT_ONCE = 4096


class Walks(NamedTuple):
    """Nodes that are at most a window apart on a walk should get alike vectors. An edge is a walk of two."""

    nodes: Numbers
    kinds: Numbers | None = None
    """For GATNE, the kind of edge of each walk."""


class GraphModel(nn.Module):
    supervised = False
    """Whether labels train the vectors. If not, they train only a classifier on top of them."""
    walk_length = 2

    def __init__(self, graph: SharedGraph, settings: Graph, width: int) -> None:
        super().__init__()
        self.graph, self.settings, self.width = graph, settings, width
        self.tables: list[NodeTable] = []

    def table(self, width: int) -> NodeTable:
        self.tables.append(NodeTable(self.graph, width))
        return self.tables[-1]

    def forward(self, nodes: Numbers) -> Tensor:
        """Returns the vectors of nodes that are all different."""
        raise NotImplementedError

    def views(self, nodes: Numbers) -> list[tuple[Tensor, Tensor]]:
        """Returns one or more pairs of the nodes' vectors, as centres and as contexts."""
        return [(vectors := self.forward(nodes), vectors)]

    def walks(self, count: int) -> Walks:
        return Walks(self.graph.walks(self.graph.own_edges(count)[0], 2))

    def own_chunks(self) -> Iterator[Numbers]:
        """Yields this worker's nodes in chunks. All workers get equally many chunks."""
        shard = self.graph.shard
        for start in range(0, max(self.graph.group.numbers(shard.count))[0], NODES_AT_ONCE):
            yield np.arange(start, min(start + NODES_AT_ONCE, shard.count)) + shard.first
            trim()

    def everything(self) -> Iterator[Tensor]:
        """Yields the vectors of this worker's nodes."""
        return map(self.forward, self.own_chunks())


class Node2Vec(GraphModel):
    """Grover and Leskovec, KDD 2016. A node has one vector, as centre and as context."""

    def __init__(self, graph: SharedGraph, settings: Graph, width: int) -> None:
        super().__init__(graph, settings, width)
        self.vectors, self.walk_length = self.table(width), settings.walk_length or WALK_LENGTH

    def forward(self, nodes: Numbers) -> Tensor:
        return self.vectors(nodes)

    def walks(self, count: int) -> Walks:
        starts = self.graph.shard.first + self.graph.random.integers(self.graph.shard.count, size=count)
        return Walks(self.graph.walks(starts, self.walk_length, self.settings.p or 1, self.settings.q or 1))


class LineModel(GraphModel):
    """Tang et al., WWW 2015. A vector's halves are of the first and second order. Links need only the first."""

    def __init__(self, graph: SharedGraph, settings: Graph, width: int) -> None:
        super().__init__(graph, settings, width)
        self._second = 0 if settings.task == "link" else width // 2
        self.vectors = self.table(width + self._second)

    def forward(self, nodes: Numbers) -> Tensor:
        return self.vectors(nodes)[:, : self.width]

    def views(self, nodes: Numbers) -> list[tuple[Tensor, Tensor]]:
        first, centres, contexts = torch.split(self.vectors(nodes), [self.width - self._second, *[self._second] * 2], 1)
        return [(first, first), (centres, contexts)] if self._second else [(first, first)]
