"""The models that tell types apart: HAN (Wang et al., WWW 2019) and GATNE (Cen et al., KDD 2019)."""

import difflib
import itertools

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ninefold.errors import InputError
from ninefold.jobs.graph.learning.convolutions import Attributed, SampledBlock, dropped
from ninefold.jobs.graph.learning.models import WALK_LENGTH, GraphModel, Walks
from ninefold.jobs.graph.learning.shared import SharedGraph
from ninefold.jobs.graph.partitions.layout import NO_NODE, GraphLayout
from ninefold.jobs.graph.partitions.sampling import Numbers, renumbered
from ninefold.jobs.graph.section import Graph

NEIGHBOURS, HEADS, EDGE_WIDTH, MOST_KINDS = 10, 4, 16, 8

Path = tuple[int, list[tuple[int, int]]]
"""A metapath is the type of its first node, and the run of relations of each step."""


def named_paths(layout: GraphLayout, paths: list[list[str]]) -> list[Path]:
    found, linked = [], {(relation.source, relation.target) for relation in layout.relations}
    for path in paths:
        for name in set(path) - set(layout.node_types):
            nearest = difflib.get_close_matches(name, layout.node_types, n=1)
            advice = f'Did you mean "{nearest[0]}"?' if nearest else 'Types are in the nodes\' column "type".'
            raise InputError(f'`metapaths` names "{name}", which is no type of node. {advice}')
        types = [layout.node_types.index(name) for name in path]
        if not linked.issuperset(itertools.pairwise(types)):
            raise InputError(f"No edges lead along the metapath {', '.join(path)}. Correct `metapaths`.")
        found.append((types[0], [layout.leading_to(one) for one in types[1:]]))
    return found


def commonest(layout: GraphLayout) -> list[int]:
    return sorted(range(len(layout.relations)), key=lambda number: -layout.relations[number].edges)


class Han(Attributed):
    """Each node attends to the ends of walks along each metapath, and then weighs the metapaths. The paper shares those
    weights among all nodes. Here each has its own, so that its vector does not depend on its batch."""

    def __init__(self, graph: SharedGraph, settings: Graph, width: int) -> None:
        from torch_geometric.nn import GATConv  # an extra

        super().__init__(graph, settings, width)
        layout, self._most = graph.layout, (settings.neighbours or [NEIGHBOURS])[0]
        self._paths = named_paths(layout, settings.metapaths or [])
        for number in () if self._paths else commonest(layout)[:MOST_KINDS]:
            there, back = (number, number + 1), layout.reverse(number)
            self._paths += [(layout.relations[number].source, [there])]
            if back >= 0:
                self._paths += [(layout.relations[number].source, [there, (back, back + 1)])]
        hidden = -(-self.hidden // HEADS) * HEADS
        self.project = nn.Linear(self.inputs, hidden)
        self.attend = nn.ModuleList(GATConv(hidden, hidden // HEADS, HEADS, add_self_loops=False) for _ in self._paths)
        self.weigh = nn.Sequential(nn.Linear(hidden, hidden), nn.Tanh(), nn.Linear(hidden, 1, bias=False))
        self.out = nn.Linear(hidden, width)

    def forward(self, nodes: Numbers) -> Tensor:
        types, owners, ends = self.graph.types(nodes), [], []
        for first, runs in self._paths:
            own = np.repeat(np.flatnonzero(types == first), self._most)
            reached = self.graph.along(nodes[own], runs)[:, -1]
            owners.append(own[reached != NO_NODE])
            ends.append(reached[reached != NO_NODE])
        distinct, places = renumbered(np.concatenate([nodes, *ends]))
        values = self.project(self.start(distinct))
        own_values, meanings, absent = values[: len(nodes)], [], np.ones((len(nodes), len(ends) + 1), np.bool_)
        parts = np.split(places[len(nodes) :], np.cumsum(list(map(len, ends)))[:-1])
        for number, (attend, own, theirs) in enumerate(zip(self.attend, owners, parts, strict=True)):
            used, sources = renumbered(theirs)
            edges = torch.from_numpy(np.stack([sources, own]))
            meanings.append(functional.elu(attend((values[used], own_values), edges, size=(len(used), len(nodes)))))
            absent[own, number] = False
        absent[:, -1] = False
        stacked = torch.stack([*meanings, torch.zeros_like(own_values)], dim=1)
        weights = self.weigh(stacked).masked_fill(torch.from_numpy(absent)[..., None], -torch.inf).softmax(1)
        outputs: Tensor = self.out(dropped(own_values + (weights * stacked).sum(1), self.dropout))
        return outputs


class Gatne(GraphModel):
    """GATNE-T: a base vector, and for each kind of edge an attended mean of the neighbours' edge vectors. A kind is a
    relation and its reverse. A walk stays within one, and trains that kind's vector and their mean, the result."""

    def __init__(self, graph: SharedGraph, settings: Graph, width: int) -> None:
        super().__init__(graph, settings, width)
        layout, self._most = graph.layout, (settings.neighbours or [NEIGHBOURS])[0]
        self.walk_length, self._paths = (
            settings.walk_length or WALK_LENGTH,
            named_paths(layout, settings.metapaths or []),
        )
        self._back = np.array([layout.reverse(number) for number in range(len(layout.relations))])
        self._kind_of, kinds = np.full(len(self._back), -1), 0
        self._relations = np.full((MOST_KINDS, len(layout.node_types)), -1)
        """The relation of each kind of edge, by the type of the node that it leaves."""
        for number in commonest(layout):
            if self._kind_of[number] < 0 and kinds < MOST_KINDS:
                for one in {number, int(self._back[number])} - {-1}:
                    self._kind_of[one], self._relations[kinds, layout.relations[one].source] = kinds, one
                kinds += 1
        self.kinds = kinds
        self.base, self.edges = self.table(width), self.table(kinds * EDGE_WIDTH)
        self.describe = nn.Linear(layout.width, width, bias=False) if layout.width else None
        self.first, self.second, self.transform = (
            nn.Parameter(torch.randn(kinds, EDGE_WIDTH, outputs) / EDGE_WIDTH) for outputs in (EDGE_WIDTH, 1, width)
        )

    def by_kind(self, nodes: Numbers) -> Tensor:
        """Returns vectors by node and kind of edge, followed by each node's mean over the kinds."""
        types, means = self.graph.types(nodes), []
        for kind in range(self.kinds):
            block = SampledBlock.around(
                self.graph, nodes, self._most, self._relations[kind, types, None] + np.array([0, 1])
            )
            means.append(block.mean(self.edges(block.nodes)[:, kind * EDGE_WIDTH : (kind + 1) * EDGE_WIDTH]))
        stacked, base = torch.stack(means, dim=1), self.base(nodes)
        if self.describe:
            (attributes,) = self.graph.look_up(nodes, lambda rows: self.graph.shard.attributes.take(rows, axis=0))
            base = base + self.describe(torch.from_numpy(attributes).float())
        scores = torch.einsum("knja,kab->nkj", torch.einsum("nje,kea->knja", stacked, self.first).tanh(), self.second)
        own = base[:, None] + torch.einsum("nke,ked->nkd", scores.softmax(2) @ stacked, self.transform)
        return torch.cat([own, own.mean(1, keepdim=True)], dim=1)

    def forward(self, nodes: Numbers) -> Tensor:
        return self.by_kind(nodes)[:, -1]

    def views(self, nodes: Numbers) -> list[tuple[Tensor, Tensor]]:
        vectors = self.by_kind(nodes)
        return [(vectors, mean := vectors[:, -1]), (mean, mean)]

    def walks(self, count: int) -> Walks:
        starts, relations = self.graph.own_edges(count)
        if not self._paths:
            steps = [(self._back[relations] if place % 2 else relations) for place in range(self.walk_length - 1)]
            return Walks(
                self.graph.along(starts, [np.stack([one, one + 1], axis=1) for one in steps]), self._kind_of[relations]
            )
        fits = self.graph.shard.types[starts - self.graph.shard.first, None] == [first for first, _ in self._paths]
        chosen = (self.graph.random.random(fits.shape) * fits).argmax(1)
        starts, chosen = starts[fits.any(1)], chosen[fits.any(1)]
        runs = np.array([[own[place % len(own)] for place in range(self.walk_length - 1)] for _, own in self._paths])
        first, *later = runs[chosen].swapaxes(0, 1)
        seconds, ways = self.graph.step(starts, np.ascontiguousarray(first))
        return Walks(np.column_stack([starts, self.graph.along(seconds, later)]), self._kind_of[ways])
