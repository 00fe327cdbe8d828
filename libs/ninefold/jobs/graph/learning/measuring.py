"""Measures how well nodes are classified and held-out edges are told from negative samples, over all workers."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ninefold.evaluation.metrics import Chances, Metrics, ratio
from ninefold.jobs.graph.learning.shared import SharedGraph
from ninefold.jobs.graph.partitions.sampling import Numbers, renumbered

NODES_AT_ONCE = 1024
_TRIES = 32

Outputs = Callable[[Numbers], Tensor]


def in_turns(graph: SharedGraph, rows: Numbers, size: int) -> list[Numbers]:
    """Splits the rows into parts, of which every worker gets equally many."""
    return np.array_split(rows, max(-(-max(graph.group.numbers(len(rows)))[0] // size), 1))


def classified(graph: SharedGraph, outputs: Outputs, nodes: Numbers, size: int = NODES_AT_ONCE) -> Metrics:
    """Measures the classification, given this worker's own nodes."""
    shard, sums = graph.shard, torch.zeros(3, dtype=torch.float64)
    for some in in_turns(graph, nodes, size):
        scores, labels = outputs(some), torch.from_numpy(shard.labels[some - shard.first]).long()
        losses = functional.cross_entropy(scores, labels, reduction="none")
        figures = torch.stack([torch.ones(len(some)), scores.argmax(1) == labels, losses])
        sums += figures.double() @ torch.from_numpy(shard.importance[some - shard.first]).double()
    weight, right, loss = graph.group.add_up(sums).tolist()
    return {"accuracy": ratio(right, weight), "log_loss": ratio(loss, weight)}


def with_negative_samples(graph: SharedGraph, edges: Numbers) -> Numbers:
    """Gives each edge a negative sample: a node of its target's type that is not linked to its source.

    An edge is dropped if it has none, or if the graph has the edge, as when `split` holds out one of its repeats.
    """
    edges = edges[~graph.adjacent(edges[:, 0], np.ascontiguousarray(edges[:, 1]))]
    negatives, types = np.full(len(edges), -1), graph.types(np.ascontiguousarray(edges[:, 1]))
    for _ in range(_TRIES):
        waiting = np.flatnonzero(negatives < 0)
        waiting = np.repeat(waiting, min(len(edges) // max(len(waiting), 1), _TRIES))
        tried, own = graph.any_nodes(len(waiting)), edges[waiting]
        good = (
            (graph.types(tried) == types[waiting]) & ~graph.adjacent(own[:, 0], tried) & (own != tried[:, None]).all(1)
        )
        negatives[waiting[good]] = tried[good]
    return np.column_stack([edges, negatives])[negatives >= 0]


def linked(graph: SharedGraph, vectors: Outputs, triples: Numbers) -> Metrics:
    """Measures the AUC of ranking links by the product of their nodes' vectors."""
    scores = []
    for some in in_turns(graph, triples, NODES_AT_ONCE):
        nodes, places = renumbered(some.ravel())
        found = vectors(nodes)[places.reshape(-1, 3)]
        scores.append((found[:, :1] * found[:, 1:]).sum(2).numpy())
    return _auc(graph, np.vstack(scores))


def by_popularity(graph: SharedGraph, triples: Numbers) -> Metrics:
    """Measures the AUC of ranking by the product of the degrees or by the target's alone, whichever is better."""
    found = graph.look_up(triples.ravel(), graph.shard.degrees, graph.shard.arrivals)
    leaving, arriving = (one.reshape(-1, 3) + 1.0 for one in found)
    return max((_auc(graph, arriving[:, 1:] * own) for own in (1, leaving[:, :1])), key=lambda one: one["auc"] or 0)


def _auc(graph: SharedGraph, pairs: np.ndarray[tuple[int, ...], np.dtype[np.floating]]) -> Metrics:
    pairs = graph.group.stacked(pairs)
    return {"auc": Chances(np.tile([True, False], len(pairs)), pairs.ravel()).auc(np.ones(pairs.size))}
