"""How well nodes are classified, and held-out edges told from pairs that are none. Figures are the whole team's."""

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
    """As many parts at every member."""
    return np.array_split(rows, max(-(-max(graph.group.numbers(len(rows)))[0] // size), 1))


def classified(graph: SharedGraph, outputs: Outputs, nodes: Numbers, size: int = NODES_AT_ONCE) -> Metrics:
    """Of this member's own nodes."""
    shard, sums = graph.shard, torch.zeros(3, dtype=torch.float64)
    for some in in_turns(graph, nodes, size):
        scores, labels = outputs(some), torch.from_numpy(shard.labels[some - shard.first]).long()
        losses = functional.cross_entropy(scores, labels, reduction="none")
        figures = torch.stack([torch.ones(len(some)), scores.argmax(1) == labels, losses])
        sums += figures.double() @ torch.from_numpy(shard.importance[some - shard.first]).double()
    weight, right, loss = graph.group.add_up(sums).tolist()
    return {"accuracy": ratio(right, weight), "log_loss": ratio(loss, weight)}


def with_strangers(graph: SharedGraph, edges: Numbers) -> Numbers:
    """Gives each edge a third node: of its target's type, and not linked to its source. Without one it is dropped.

    So is an edge that the graph has, as when a user's `split` holds out one of its repeats.
    """
    edges = edges[~graph.adjacent(edges[:, 0], np.ascontiguousarray(edges[:, 1]))]
    strangers, types = np.full(len(edges), -1), graph.types(np.ascontiguousarray(edges[:, 1]))
    for _ in range(_TRIES):
        waiting = np.flatnonzero(strangers < 0)
        waiting = np.repeat(waiting, min(len(edges) // max(len(waiting), 1), _TRIES))
        tried, own = graph.any_nodes(len(waiting)), edges[waiting]
        good = (
            (graph.types(tried) == types[waiting]) & ~graph.adjacent(own[:, 0], tried) & (own != tried[:, None]).all(1)
        )
        strangers[waiting[good]] = tried[good]
    return np.column_stack([edges, strangers])[strangers >= 0]


def linked(graph: SharedGraph, vectors: Outputs, triples: Numbers) -> Metrics:
    """By the product of two nodes' vectors."""
    scores = []
    for some in in_turns(graph, triples, NODES_AT_ONCE):
        nodes, places = renumbered(some.ravel())
        found = vectors(nodes)[places.reshape(-1, 3)]
        scores.append((found[:, :1] * found[:, 1:]).sum(2).numpy())
    return _auc(graph, np.vstack(scores))


def by_popularity(graph: SharedGraph, triples: Numbers) -> Metrics:
    """By the product of their degrees, or by the target's alone, whichever is better."""
    found = graph.look_up(triples.ravel(), graph.shard.degrees, graph.shard.arrivals)
    leaving, arriving = (one.reshape(-1, 3) + 1.0 for one in found)
    return max((_auc(graph, arriving[:, 1:] * own) for own in (1, leaving[:, :1])), key=lambda one: one["auc"] or 0)


def _auc(graph: SharedGraph, pairs: np.ndarray[tuple[int, ...], np.dtype[np.floating]]) -> Metrics:
    pairs = graph.group.stacked(pairs)
    return {"auc": Chances(np.tile([True, False], len(pairs)), pairs.ravel()).auc(np.ones(pairs.size))}
