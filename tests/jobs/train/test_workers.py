"""Several workers a party, each in a thread here, joined by the real Gloo."""

import datetime
import threading

import numpy as np
import pytest
import safetensors.torch
import torch

from ninefold.errors import InputError, ProtocolError
from ninefold.nn import embeddings, encoded_rows, optimisers, process_group
from ninefold.v1.learn_pb2 import Pause
from tests.jobs.train.jobs import Job, alone, at_both_levels, changed, kind_of, snapshots
from tests.jobs.train.test_practice import day
from tests.jobs.train.test_recall import interactions
from tests.jobs.train.test_recovery import Cut, Killed, results
from tests.jobs.train.whole import Whole
from tests.support.steps import Wires

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch):
    monkeypatch.setattr(process_group, "GRACE", 0.5)
    monkeypatch.setattr(process_group, "PATIENCE", datetime.timedelta(seconds=30))
    monkeypatch.setattr(embeddings, "_ROWS_AT_ONCE", 7)
    monkeypatch.setattr(encoded_rows, "SHARD_BYTES", 4000)
    yield
    wait_for_threads()


def wait_for_threads():
    """A process would be killed. A thread ends once it finds its teammates gone."""
    for thread in threading.enumerate():
        if thread.name == "job":
            thread.join()


@pytest.mark.parametrize(("model", "parties"), [("mlp", 1), ("deepfm", 1), ("linear", 2)])
async def test_on_the_same_batches_three_workers_take_the_steps_of_one(tmp_path, monkeypatch, model, parties):
    """A batch is a whole epoch here, and these networks have no batch norm, which each worker has to itself."""
    monkeypatch.setattr(optimisers, "_EPSILON", 1e-3)  # so that a gradient's scale counts, and its rounding does not
    rows = changed(snapshots(360, 0), "shop", splits=np.resize(np.int8([0] * 5 + [2]), 360))
    settings = {"model": model, "batch_size": 300, "epochs": 5, "wire": "float32", "learning_rate": 0.01}
    one, three = (Job(tmp_path / str(n), rows if parties == 2 else alone(rows), workers=n, **settings) for n in (1, 3))
    assert (await three.train())["metrics"] == pytest.approx((await one.train())["metrics"], abs=1e-4)
    for party in one.terms.parties:
        torch.testing.assert_close(three.model(party).weights, one.model(party).weights, atol=1e-5, rtol=0)


async def test_two_workers_reach_the_quality_of_one_and_each_holds_half_of_a_table(tmp_path):
    rows, settings = snapshots(2000), {"batch_size": 128, "learning_rate": 0.01, "checkpoint_seconds": 0}
    one, two = (Job(tmp_path / str(n), rows, workers=n, **settings) for n in (1, 2))
    expected, report = await one.train(), await two.train()
    assert (report["workers"], report["holdout_rows"]) == (2, expected["holdout_rows"])
    for name in "auc", "log_loss":
        assert report["metrics"][name] == pytest.approx(expected["metrics"][name], abs=0.01)
    assert float(two.logs["shop"][-1].split()[-1]) == pytest.approx(float(one.logs["shop"][-1].split()[-1]), abs=0.05)
    assert np.corrcoef((await one.predict())["score"], (await two.predict())["score"])[0, 1] > 0.98

    files = sorted(path for path in (tmp_path / "2/bank").glob("jobs/*/checkpoints/train/*"))
    halves = [safetensors.torch.load(path.read_bytes().split(b"\n", 1)[1][32:])["kept.table"] for path in files]
    table = two.model("bank").weights["joint.table"]
    assert len(halves) == 2
    assert all(torch.equal(half, table[rank::2]) for rank, half in enumerate(halves))


async def test_a_team_recovers_exactly_wherever_it_is_cut(tmp_path):
    rows, settings = snapshots(60, 10), {"workers": 2, "batch_size": 16, "pipeline": 1, "epochs": 2}
    expected = Job(tmp_path / "whole", rows, checkpoint_seconds=0, **settings)
    await expected.train()
    for at in range(1, len(expected.wires.transcript), 7):
        job = Job(tmp_path / str(at), rows, checkpoint_seconds=0, **settings)
        with pytest.raises(Killed):
            await job.train(Cut(at))
        wait_for_threads()
        await job.train()
        assert results(job) == results(expected), f"cut at message {at}"
    assert len(job.wires.transcript) < len(expected.wires.transcript) / 2


@at_both_levels
async def test_more_workers_than_rows_to_measure_or_columns_to_count(tmp_path, protection):
    splits = ["train"] * 40 + ["test"] * 2
    shop = {"y": np.arange(42) % 2, "fold": splits, "options": {"split": "fold"}}
    report = await Whole(tmp_path, shop, {"x": ["a", "b"] * 21}, workers=3, epochs=20, protection=protection).train()
    assert (report["holdout_rows"], report["metrics"]["auc"]) == (2, 1)


@at_both_levels
async def test_a_team_recalls_with_its_items_divided(tmp_path, protection):
    people, steps = np.divmod(np.arange(1800), 6)
    films = (people * 7 + steps) % 150
    shop = interactions(people, films, at=steps, genre=[f"g{film % 7}" for film in films])
    job = Whole(
        tmp_path,
        shop,
        {"id": [*range(300)], "x": np.arange(300) % 5},
        task="recall",
        workers=2,
        epochs=5,
        protection=protection,
    )
    assert (await job.train())["metrics"]["recall_at_20"] > 0.95
    best = [row for row in (await job.scores()).to_pylist() if row["rank"] == 1]
    assert np.mean([row["item"] == f"f{(int(row['id']) * 7 + 6) % 150}" for row in best]) > 0.6


async def test_a_team_starts_warm_from_the_model_of_one_worker(tmp_path):
    first = Whole(tmp_path, *day(range(20)), epochs=3)
    await first.train()
    for storage in first.storage.values():
        storage.clear("jobs")
    settings = {"epochs": 1, "learning_rate": 1e-9, "warm_start": True, "workers": 2}
    second = Whole(tmp_path, *day(range(20)), stored_models=first.models, **settings)
    second.attempt = 10
    assert await second.auc() > 0.99


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"workers": 2, "batch_size": 3}, "at least twice their number"),
        ({"workers": 4, "holdout": 0.0}, "6 rows to train on are too few for 4 workers"),
        ({"workers": 0}, "greater than or equal to 1"),
    ],
)
async def test_what_cannot_be_shared_is_refused(tmp_path, settings, words):
    with pytest.raises(InputError, match=words):
        await Whole(tmp_path, {"y": [0, 1] * 3, "x": range(6)}, **settings).train()


async def test_a_divergence_is_named_whichever_worker_meets_it(tmp_path):
    with pytest.raises(InputError, match="Training diverged"):
        await Job(tmp_path, snapshots(), workers=2, learning_rate=50.0).train()


async def test_a_lead_cannot_tell_two_workers_different_things(tmp_path):
    class Contradicting(Wires):
        async def carry(self, sender, receiver, payload):
            if kind_of(payload) == "Pause" and receiver.line:
                payload += Pause(checkpoint=2**63).SerializeToString()
            await super().carry(sender, receiver, payload)

    with pytest.raises(ProtocolError, match="shop's workers contradict each other"):
        await Job(tmp_path, snapshots(), workers=2, epochs=1).train(Contradicting())
