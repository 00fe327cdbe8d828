"""Every model learns every task, on one worker or two, and again to the same weights after an interruption."""

import itertools
import threading

import numpy as np
import pyarrow as pa
import pytest
import torch

from loadtests.graph_quality import cora
from ninefold.jobs.graph.learning import fitting
from ninefold.jobs.graph.learning.convolutions import Convolution
from ninefold.jobs.graph.learning.shared import SharedGraph
from ninefold.jobs.graph.partitions.shard import Shard
from ninefold.jobs.graph.section import Graph
from ninefold.nn.process_group import ALONE
from tests.jobs.graph.jobs import GraphJob, communities

pytestmark = pytest.mark.slow
NODES, EDGES = communities()
TYPED = NODES | {"type": [f"t{number // 4 % 2}" for number in range(400)]}
QUICK = {"embedding": 16, "batch_size": 512}


@pytest.mark.parametrize("model", fitting.MODELS)
async def test_each_model_classifies_the_unlabelled_and_finds_links(tmp_path, model):
    hidden = TYPED | {"label": [label if number < 200 else None for number, label in enumerate(NODES["label"])]}
    job = GraphJob(tmp_path / "classify", hidden, EDGES, task="classify", model=model, epochs=50, **QUICK)
    await job.train()
    assert np.mean(np.array(job.nodes["prediction"]) == NODES["label"], where=np.arange(400) >= 200) > 0.7
    job = GraphJob(tmp_path / "link", TYPED, EDGES, {"ignore": ["label"]}, task="link", model=model, epochs=20, **QUICK)
    report = await job.train()
    assert report["metrics"]["auc"] > 0.62 > report["popularity"]["auc"]
    assert np.array(job.nodes["embedding"].to_pylist()).shape == (400, 16)


@pytest.mark.parametrize("model", ["gcn", "sage"])
async def test_layers_are_pytorch_geometrics_by_batch_and_layer_by_layer(tmp_path, model):
    from torch_geometric.nn import GCNConv, SAGEConv

    await (job := GraphJob(tmp_path, NODES, EDGES, task="classify")).build()
    graph = SharedGraph(job.layout, shard := Shard(job.storage["shop"], job.layout, 0), ALONE)
    ours = Convolution(graph, Graph(task="classify", model=model, neighbours=[256, 256]), 4).eval()
    sources = np.repeat(np.arange(400), np.diff(shard.adjacency.offsets))
    values, edges = (
        torch.from_numpy(shard.attributes).float(),
        torch.tensor(np.stack([shard.adjacency.targets, sources])),
    )
    with torch.no_grad():
        for number, linear in enumerate(ours.theirs):
            layer = (GCNConv if model == "gcn" else SAGEConv)(linear.in_features, linear.out_features, bias=False)
            for weight, own in zip(layer.parameters(), [linear, *ours.own[number : number + 1]], strict=True):
                weight.copy_(own.weight)
            values = layer(values.relu() if number else values, edges)
        torch.testing.assert_close(ours.forward(np.arange(50)), values[:50])
        torch.testing.assert_close(torch.cat(list(ours.everything())), values)


async def test_labels_that_test_shape_nothing(tmp_path):
    splits = ["train", "train", "val", "test", "none"] * 80
    hashes = []
    for shift in 0, 1:
        labels = [f"g{(n + shift * (splits[n] in ('test', 'none'))) % 4}" for n in range(400)]
        job = GraphJob(
            tmp_path / str(shift),
            NODES | {"label": labels, "split": splits},
            EDGES,
            {"split": "split"},
            task="classify",
        )
        report = await job.train()
        hashes.append(report["weights_sha256"])
        assert report["metrics"]["accuracy"] == pytest.approx(1 - shift, abs=0.2)
    assert hashes[0] == hashes[1]


@pytest.mark.parametrize(
    "settings",
    [{"model": "gcn", "epochs": 20}, {"model": "node2vec", "q": 0.5, "walk_length": 5, "epochs": 8, "embedding": 16}],
    ids=lambda one: one["model"],
)
async def test_two_workers_that_read_only_their_own_partitions_do_as_well_as_one(tmp_path, monkeypatch, settings):
    nodes, edges = communities(2000)
    one, two = (GraphJob(tmp_path / str(n), nodes, edges, task="classify", workers=n, **settings) for n in (1, 2))
    expected = (await one.train())["metrics"]
    await two.build()
    owners, readers, storage = {part.path: part.worker for part in two.layout.partitions}, {}, two.storage["shop"]

    def guarded(path, really=storage.open):
        if path in owners:
            assert readers.setdefault(threading.get_ident(), owners[path]) == owners[path]
        return really(path)

    monkeypatch.setattr(storage, "open", guarded)
    assert expected["accuracy"] > 0.85
    assert (await two.train())["metrics"]["accuracy"] == pytest.approx(expected["accuracy"], abs=0.03)
    assert sorted(readers.values()) == [0, 1]
    assert two.nodes["id"].to_pylist() == nodes["id"]


@pytest.mark.parametrize(
    ("model", "task"), [("sage", "classify"), ("gatne", "link"), ("han", "embed"), ("line", "classify")]
)
async def test_an_interrupted_job_ends_with_the_same_weights_and_nodes(tmp_path, monkeypatch, model, task):
    settings = {"model": model, "task": task, "epochs": 4 if task == "embed" else None} | QUICK
    monkeypatch.setattr("ninefold.jobs.graph.learning.training.MOST_STEPS", 30)
    monkeypatch.setattr("ninefold.jobs.graph.learning.saving._WORK_A_SAVE", 0)
    whole, broken = (GraphJob(tmp_path / name, *communities(600), **settings) for name in "ab")
    expected, calls, learn = await whole.train(), itertools.count(), fitting.GraphFit.learn

    def fail_now_and_then(fit, step):
        if next(calls) in (3, 11):
            raise InterruptedError
        return learn(fit, step)

    monkeypatch.setattr(fitting.GraphFit, "learn", fail_now_and_then)
    broken.checkpoint_seconds = 0
    for _ in range(2):
        with pytest.raises(InterruptedError):
            await broken.train()
    report = await broken.train()
    assert (report["weights_sha256"], report["metrics"]) == (expected["weights_sha256"], expected["metrics"])
    assert broken.nodes == whole.nodes


async def test_cora_reaches_its_targets_with_one_seed(tmp_path, real_data):
    assert await cora(tmp_path, real_data, 1) == []


async def test_a_held_out_edge_whose_reverse_is_trained_on_is_not_measured_on(tmp_path):
    ends = [[f"n{n}" for n in range(start, start + 100)] for start in (0, 100, 200)]
    edges = {
        "src": ends[0] * 2 + ends[1],
        "dst": ends[1] + ends[2] + ends[0],
        "split": ["test"] * 200 + ["train"] * 100,
    }
    assert (await GraphJob(tmp_path, NODES, edges, task="link", model="line", epochs=1).train())["holdout_rows"] == 100


async def test_directed_edges_give_popularity_and_types_outlast_useless_or_chosen_columns(tmp_path):
    rng, types = np.random.default_rng(0), ["user"] * 200 + ["film"] * 200
    nodes = {"id": range(400), "type": types, "name": NODES["id"], "age": pa.nulls(400, pa.float64())}
    edges = {"src": rng.integers(200, size=2000), "dst": 200 + (200 * rng.random(2000) ** 3).astype(int)}
    job = GraphJob(tmp_path / "a", nodes, edges, {"features": ["name", "age"]}, task="link", directed=True, epochs=1)
    assert (await job.train())["popularity"]["auc"] > 0.65
    assert (job.built.report["graph"]["node_types"], job.layout.described) == (2, False)
    assert job.built.report["graph"]["isolated"] < 10
    assert '"age", "name"' in job.built.warnings[-1]
    job = GraphJob(tmp_path / "b", nodes, edges, model="gatne", metapaths=[["user", "film", "user"]], epochs=1)
    await job.train()
    assert np.isfinite(job.nodes["embedding"].to_pylist()).all()
