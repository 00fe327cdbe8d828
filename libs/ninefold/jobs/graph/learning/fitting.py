"""What one worker holds while it trains on a graph. A step is a function of the job, the graph and its number."""

import copy
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from ninefold.jobs.graph.learning.convolutions import Convolution
from ninefold.jobs.graph.learning.heterogeneous import Gatne, Han
from ninefold.jobs.graph.learning.models import GraphModel, LineModel, Node2Vec, Walks
from ninefold.jobs.graph.learning.proximity import proximity_loss
from ninefold.jobs.graph.learning.shared import SharedGraph
from ninefold.jobs.graph.partitions.sampling import Numbers
from ninefold.jobs.graph.section import Graph
from ninefold.nn.optimisers import Adam
from ninefold.nn.wire import Diverged
from ninefold.scratch import scratch, trim
from ninefold.tables.snapshot import TRAIN

MODELS: dict[str, type[GraphModel]] = {
    "gcn": Convolution,
    "sage": Convolution,
    "node2vec": Node2Vec,
    "line": LineModel,
    "han": Han,
    "gatne": Gatne,
}
LEARNING_RATE, TABLE_RATE_FACTOR = 0.01, 10
PRIOR_PRECISION = 0.07
"""The prior precision of a classifier's weights, so that their decay falls with the number of labels."""
LABELS_A_BATCH, EDGES_A_BATCH, FEWEST_STEPS = 512, 4096, 20
_ROWS_AT_ONCE = 1 << 16
_STEPS_A_POOL = 32
_FOR_START, _FOR_EPOCH, _FOR_STEP, _FOR_WALKS = range(4)


class GraphNetwork(nn.Module):
    def __init__(self, graph: SharedGraph, settings: Graph) -> None:
        super().__init__()
        kind, classes = MODELS[settings.model], len(graph.layout.classes) if settings.task == "classify" else 0
        self.walks = not (classes and kind.supervised)
        self.model = kind(graph, settings, settings.embedding if self.walks else classes)
        self.head = nn.Linear(settings.embedding, classes) if classes and self.walks else None
        self.offset = nn.Parameter(torch.zeros(()))

    def finish(self, vectors: Tensor) -> Tensor:
        """Returns the scores of the classes or, if there are no classes, the vectors."""
        return self.head(functional.normalize(vectors.detach()) * vectors.shape[1] ** 0.5) if self.head else vectors

    def forward(self, nodes: Numbers) -> Tensor:
        with torch.set_grad_enabled(torch.is_grad_enabled() and self.head is None):
            vectors = self.model.forward(nodes)
        return self.finish(vectors)


class GraphFit(nn.Module):
    def __init__(self, graph: SharedGraph, settings: Graph, *, keeps_best: bool) -> None:
        super().__init__()
        self._graph, self._settings, group, shard = graph, settings, graph.group, graph.shard
        graph.reseed(settings.seed, _FOR_START)
        torch.manual_seed(settings.seed)  # the same at every worker
        self.network = GraphNetwork(graph, settings)
        self._rate = settings.learning_rate or LEARNING_RATE
        self.optimiser = Adam(self.network.parameters(), self._rate, group)
        self.best = nn.ParameterList(copy.deepcopy(list(self.network.parameters())) if keeps_best else [])
        self.tables = [table.rows for table in self.network.model.tables]
        self.best_tables = [scratch(table.shape, table.dtype, in_order=True) for table in self.tables if keeps_best]

        self._labelled = np.flatnonzero(shard.roles == TRAIN)
        sums = torch.tensor([len(self._labelled), shard.importance[self._labelled].sum(dtype=np.float64)])
        labels, self._weight = group.add_up(sums.double()).tolist()
        self.labels, length = int(labels), self.network.model.walk_length
        self.examples, self.batch_size = self.labels, settings.batch_size or LABELS_A_BATCH
        if self.network.walks:
            self.examples = graph.layout.edges
            self.batch_size = settings.batch_size or min(EDGES_A_BATCH, max(self.examples // FEWEST_STEPS, 2 * length))
        self.steps_per_epoch = -(-self.examples // self.batch_size)
        share = (
            shard.count / graph.nodes
            if settings.model == "node2vec"
            else len(shard.adjacency.targets) / sum(one.edges for one in graph.layout.partitions)
        )
        self._pool: tuple[int, Walks] | None = None
        self._walks = math.ceil(self.batch_size / (length - 1) * share)
        self._order: tuple[int, Numbers] = -1, self._labelled

    def learn(self, step: int) -> float:
        """Returns this worker's part of the step's loss."""
        graph, network, loss = self._graph, self.network.train(), torch.zeros(())
        nodes, part = self._labelled_batch(step)
        walks = self._walks_of(step) if network.walks else None
        graph.reseed(self._settings.seed, _FOR_STEP, step)
        if walks:
            loss = (
                proximity_loss(network.model, walks, network.offset) * (network.model.walk_length - 1) / self.batch_size
            )
        if self.labels:
            labels, weights = (torch.from_numpy(one[nodes]) for one in (graph.shard.labels, graph.shard.importance))
            losses = functional.cross_entropy(network(nodes + graph.shard.first), labels.long(), reduction="none")
            loss = loss + losses @ weights / (self._weight * part)
        if not loss.detach() < 1e6:
            raise Diverged("graph")
        network.zero_grad()
        loss.backward()  # type: ignore[no-untyped-call]
        decay = PRIOR_PRECISION / self.labels / graph.group.size if self.labels else 0
        self.optimiser.step(
            [(0 if one.grad is None else one.grad) + decay * one.detach() for one in network.parameters()]
        )
        for table in network.model.tables:
            table.learn(self._rate * TABLE_RATE_FACTOR)
        trim()
        return loss.item()

    @torch.no_grad()
    def swap_best(self, *, keep: bool) -> None:
        """Keeps the weights as the best so far, or else goes back to those."""
        order = 1 if keep else -1
        for weights in zip(self.network.parameters(), self.best, strict=True):
            source, target = weights[::order]
            target.copy_(source)
        for tables in zip(self.tables, self.best_tables, strict=True):
            for rows, into in zip(*map(blocks, tables[::order]), strict=True):
                into[:] = rows

    def _walks_of(self, step: int) -> Walks:
        """The walks of many steps are made at once, since each hop makes the workers wait for each other."""
        number, place = divmod(step, _STEPS_A_POOL)
        if self._pool is None or self._pool[0] != number:
            self._graph.reseed(self._settings.seed, _FOR_WALKS, number)
            self._pool = number, self.network.model.walks(self._walks * _STEPS_A_POOL)
        (nodes, kinds), own = self._pool[1], slice(place, None, _STEPS_A_POOL)
        return Walks(np.ascontiguousarray(nodes[own]), None if kinds is None else kinds[own])

    def _labelled_batch(self, step: int) -> tuple[Numbers, float]:
        """Returns a batch of labelled nodes, and its share of all. Beside walks, labels have epochs of their own."""
        size = LABELS_A_BATCH if self.network.walks else self.batch_size
        steps = max(-(-self.labels // size), 1)
        epoch, place = divmod(step, steps)
        if self._order[0] != epoch:
            self._graph.reseed(self._settings.seed, _FOR_EPOCH, epoch)
            self._order = epoch, self._graph.random.permutation(self._labelled)
        count = len(self._labelled)
        return self._order[1][count * place // steps : count * (place + 1) // steps], 1 / steps


def blocks(table: NDArray[Any]) -> Iterator[NDArray[Any]]:
    for start in range(0, len(table), _ROWS_AT_ONCE):
        yield table[start : start + _ROWS_AT_ONCE]
        trim()
