"""What becomes of awkward nodes and edges."""

import numpy as np
import pyarrow as pa
import pytest

from ninefold.errors import InputError, NinefoldError
from ninefold.jobs.graph.partitions import building, edges, sampling
from ninefold.jobs.graph.partitions.layout import GraphLayout
from ninefold.jobs.graph.partitions.shard import Shard
from ninefold.stage import subtasks
from tests.jobs.graph.jobs import GraphJob, communities

pytestmark = pytest.mark.slow
NODES = {"id": ["007", "7", "a", "b", "lone", None], "size": [1, 2, 3, 4, 5, 6]}


def stored(job):
    """Each edge, with its weight."""
    graph, ids, found = Shard(job.storage["shop"], job.layout, 0).adjacency, job.ids, {}
    for node, (start, stop) in enumerate(zip(graph.offsets, graph.offsets[1:], strict=False)):
        weights = np.diff(graph.totals[start:stop], prepend=0) if len(graph.totals) else np.ones(stop - start)
        found |= {
            (ids[node], ids[other]): weight for other, weight in zip(graph.targets[start:stop], weights, strict=True)
        }
    return found


@pytest.mark.parametrize("directed", [False, True])
async def test_unknown_nodes_repeats_self_loops_and_isolated_nodes(tmp_path, directed):
    path = tmp_path / "links.csv"
    path.write_text(
        "Src;Dst;weight;cost\n007;a;1,5;1\n a ;007;2;3\na;b;;5\na;b;1;5\nb;b;1;0\n7;ghost;1;0\n;a;1;0\n7;a;0;9\n"
    )
    job = GraphJob(tmp_path, NODES, path, directed=directed, model="line", epochs=1)
    report = await job.build()
    forth = {("007", "a"): 1.5, ("a", "007"): 2} if directed else {("007", "a"): 3.5, ("a", "007"): 3.5, ("b", "a"): 2}
    assert stored(job) == forth | {("a", "b"): 2}
    assert report["skipped"] == {"unknown_node": 2, "self_loop": 1, "no_weight": 1, "repeated": 1 if directed else 2}
    assert report["rows"] == report["edges"] + sum(report["skipped"].values())
    assert report["isolated"] == 3
    assert "2 edges to an unknown node" in job.built.warnings[-1]
    costs = dict(zip(job.ids, Shard(job.storage["shop"], job.layout, 0).attributes[:, -1], strict=True))
    assert costs["a"] > costs["007"] != costs["lone"] == 0
    await job.train()
    assert job.nodes["id"].to_pylist() == NODES["id"]
    assert np.isfinite(job.nodes["embedding"].to_pylist()).all()


async def test_the_graph_is_the_same_however_it_is_ordered_and_divided(tmp_path, monkeypatch):
    nodes, links = communities()
    links["type"] = np.random.default_rng(0).choice(["saw", "bought"], len(links["src"]))
    whole = GraphJob(tmp_path / "whole", nodes, links, task="link", epochs=1)
    expected = await whole.train()
    monkeypatch.setattr(building, "PARTITION_BYTES", 2000)
    monkeypatch.setattr(edges, "_BATCH_ROWS", 100)
    divided = GraphJob(tmp_path / "divided", pa.table(nodes)[::-1], pa.table(links)[::-1], task="link", epochs=1)
    assert (await divided.train())["weights_sha256"] == expected["weights_sha256"]
    assert len(divided.layout.partitions) > 20 * len(whole.layout.partitions)
    with divided.storage["shop"].open(divided.layout.held_out) as file:
        ids = divided.ids
        held = {(ids[one], ids[other]) for one, other in np.frombuffer(file.read(), "<i8").reshape(-1, 2)}
    assert len(held) > 200
    assert not held & set(stored(divided))

    subtasks.save(whole.storage["shop"], "later", whole.layout.model_copy(update={"format": 2}))
    with pytest.raises(NinefoldError, match="another release"):
        GraphLayout.load(whole.storage["shop"], "later")


async def test_a_node_with_two_million_neighbours_is_sampled_like_any_other(tmp_path):
    count = 2_000_001
    job = GraphJob(tmp_path, {"id": np.arange(count)}, {"src": np.zeros(count - 1, int), "dst": np.arange(1, count)})
    assert (await job.build())["most_neighbours"] == count - 1
    graph = Shard(job.storage["shop"], job.layout, 0).adjacency
    found = sampling.spans(graph, np.full(400, np.diff(graph.offsets).argmax()), np.zeros((0, 2), np.int64))
    counts, reached, _ = sampling.neighbours(graph, found, 256, 0)
    assert set(counts) == {256}
    assert np.bincount(reached * 10 // count) == pytest.approx([10_240] * 10, rel=0.05)


@pytest.mark.parametrize(
    ("nodes", "links", "settings", "words"),
    [
        (NODES, {"from": ["a"], "dst": ["b"]}, {}, 'no column "src"'),
        (NODES, {"src": ["x"], "dst": ["y"]}, {}, "1 name an unknown node"),
        (NODES, pa.table({"src": ["a"], "dst": ["b"]})[:0], {}, "no edge to learn from"),
        (NODES, {"src": ["a"], "dst": ["b"], "weight": [-1]}, {}, "is negative"),
        ({"id": ["a", "b", "a"]}, {"src": ["a"], "dst": ["b"]}, {}, "1 row with the ID of an earlier one"),
        (NODES, {"src": ["a"], "dst": ["b"]}, {"task": "classify"}, 'no column "label"'),
        (NODES, {"src": ["a"], "dst": ["b"]}, {"workers": 7}, "too few nodes"),
        (NODES, {"src": ["a"], "dst": ["b"]}, {"model": "gatne", "metapaths": [["u", "u"]]}, "no type of node"),
    ],
)
async def test_bad_input_is_named(tmp_path, nodes, links, settings, words):
    with pytest.raises(InputError, match=words):
        await GraphJob(tmp_path, nodes, links, **settings).train()


async def test_a_bad_weight_is_found_beyond_the_first_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(edges, "SAMPLE_ROWS", 2)
    with pytest.raises(InputError, match="not a number"):
        await GraphJob(tmp_path, NODES, {"src": ["a"] * 9, "dst": ["b"] * 9, "weight": ["1"] * 8 + ["heavy"]}).build()
