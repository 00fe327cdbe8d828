"""Each sampler's draws follow the distribution that it claims, for one worker and for two."""

import asyncio
import itertools
from collections import Counter

import numpy as np
import pytest

from ninefold.jobs.graph.learning.heterogeneous import named_paths
from ninefold.jobs.graph.learning.measuring import with_negative_samples
from ninefold.jobs.graph.learning.shared import SharedGraph
from ninefold.jobs.graph.partitions.shard import Shard
from ninefold.nn.process_group import ProcessGroup
from ninefold.stage.threads import in_thread
from ninefold.tasks import together
from tests.jobs.graph.jobs import GraphJob

pytestmark = pytest.mark.slow
DRAWS = 20_000
TYPES = dict.fromkeys("abcd", "user") | dict.fromkeys("wxyz", "film") | {"g": "genre", "lone": "user"}
WEIGHTS = {"aw": 1, "ax": 2, "ay": 5, "az": 0.5, "ab": 3, "bw": 1, "bx": 4, "cx": 2, "cz": 1, "dy": 1, "wg": 2, "xg": 1}


class Sampled:
    def __init__(self, folder, weighted, workers):
        edges = {"src": [pair[0] for pair in WEIGHTS], "dst": [pair[1] for pair in WEIGHTS]}
        edges |= {"weight": list(WEIGHTS.values())} if weighted else {}
        self.job = GraphJob(folder, {"id": list(TYPES), "type": list(TYPES.values())}, edges, workers=workers)
        asyncio.run(self.job.build())
        self.ids, self.weighted, self.workers = self.job.ids, weighted, workers

    def chances(self, node, bias=lambda other: 1):
        own = {
            pair.replace(node, ""): weight if self.weighted else 1 for pair, weight in WEIGHTS.items() if node in pair
        }
        own = {other: weight * bias(other) for other, weight in own.items() if bias(other)}
        return {other: weight / sum(own.values()) for other, weight in own.items()}

    def many(self, node):
        return np.full(DRAWS, self.ids.index(node))

    def names(self, rows):
        return ["".join(self.ids[node] for node in row) for row in np.asarray(rows).tolist()]

    def ask(self, question):
        """The first worker's answer. All ask the same."""
        job = self.job
        job.attempt += 1

        async def member(rank):
            step = job.context("shop", job.stages[-1])
            with ProcessGroup(rank, self.workers).joined(step) as group:
                graph = SharedGraph(job.layout, Shard(step.storage, job.layout, rank), group)
                graph.reseed(job.attempt)
                return question(graph)

        members = (in_thread(lambda rank=rank: member(rank)) for rank in range(self.workers))
        return asyncio.run(together(*members))[0]


def follows(draws, chances):
    """Pearson's test, at about one in 100,000."""
    counts, freedom = Counter(draws), len(chances) - 1
    assert set(counts) <= set(chances)
    statistic = sum((counts[one] - len(draws) * chance) ** 2 / (len(draws) * chance) for one, chance in chances.items())
    assert statistic < freedom + 5 * (2 * freedom) ** 0.5 + 12, (counts, chances)


@pytest.fixture(scope="module", params=itertools.product((False, True), (1, 2)), ids=str)
def small(request, tmp_path_factory):
    return Sampled(tmp_path_factory.mktemp("graph"), *request.param)


def test_neighbours_are_all_there_or_drawn_evenly_or_by_weight(small):
    counts, reached, shares = small.ask(lambda graph: graph.neighbours(np.arange(len(TYPES)), 5))
    for node, stop, count in zip(small.ids, counts.cumsum(), counts, strict=True):
        found = {small.ids[reached[at]]: shares[at] for at in range(stop - count, stop)}
        assert found == pytest.approx(small.chances(node))
    _, reached, shares = small.ask(lambda graph: graph.neighbours(small.many("a"), 2))
    pairs, own = small.names(reached.reshape(-1, 2)), small.chances("a")
    assert set(shares) == {0.5}
    if small.weighted:
        follows(pairs, {one + other: own[one] * own[other] for one in own for other in own})
    else:
        follows([frozenset(pair) for pair in pairs], dict.fromkeys(map(frozenset, itertools.combinations(own, 2)), 0.1))


@pytest.mark.parametrize(("p", "q"), [(1, 1), (0.25, 4), (4, 0.25), (2, 3)])
def test_walks_are_node2vecs(small, p, q):
    def after(before, here):
        return small.chances(here, lambda one: 1 / p if one == before else 1 if one in small.chances(before) else 1 / q)

    expected = {
        "b" + one + two + three: first * second * third
        for one, first in small.chances("b").items()
        for two, second in after("b", one).items()
        for three, third in after(one, two).items()
    }
    follows(small.names(small.ask(lambda graph: graph.walks(small.many("b"), 4, p, q))), expected)
    assert (small.ask(lambda graph: graph.walks(small.many("lone")[:3], 4, p, q))[:, 1:] == -1).all()


def test_metapaths_keep_to_their_types(small):
    ((_, runs),) = named_paths(small.job.layout, [["user", "film", "user"]])
    expected = {
        "a" + film + user: first * second
        for film, first in small.chances("a", lambda one: TYPES[one] == "film").items()
        for user, second in small.chances(film, lambda one: TYPES[one] == "user").items()
    }
    follows(small.names(small.ask(lambda graph: graph.along(small.many("a"), runs))), expected)


def test_negatives_are_even_and_strangers_are_unlinked_nodes_of_the_same_type(small):
    follows(small.ask(lambda graph: graph.any_nodes(DRAWS)).tolist(), dict.fromkeys(range(len(TYPES)), 1 / len(TYPES)))
    edges = np.stack([small.many("d"), small.many("w")], axis=1)
    follows(small.names(small.ask(lambda graph: with_negative_samples(graph, edges))), {"dwx": 0.5, "dwz": 0.5})
