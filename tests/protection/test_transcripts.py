"""What each party can learn from all that crosses in a job."""

import numpy as np
import pyarrow as pa
import pytest
import torch

from loadtests.protection import MAIN_TABLES, Table
from ninefold.nn.encoded_rows import Encoded
from ninefold.nn.network import Bottom, Design, NetworkInputs, first_key
from ninefold.nn.process_group import ALONE
from ninefold.nn.schedule import Schedule
from ninefold.protection.encrypted import bfv
from ninefold.tables.snapshot import SnapshotFile
from ninefold.v1.learn_pb2 import Activations, Ciphertexts, PublicKey, TrainingPlan
from tests.jobs.train.jobs import Job, changed, kind_of, messages, snapshots
from tests.jobs.train.whole import Whole
from tests.protection import views
from tests.support.steps import Rehearsal, Wires

pytestmark = pytest.mark.slow

ENCRYPTED = ("PublicKey", "Ciphertexts")
BOOKKEEPING = {"Resume", "Committed", "ScoresWanted", "ScoringPlan"}


def view_of_partner(wires):
    """The size of each key and ciphertext, and all else in full."""
    received = [payload for _, receiver, payload in wires.transcript if receiver != "shop"]
    return [(kind_of(one), len(one) if kind_of(one) in ENCRYPTED else one) for one in received]


@pytest.mark.parametrize("task", ["binary", "regression", "multiclass"])
async def test_a_partner_holds_only_ciphertexts_and_the_same_whatever_the_labels(tmp_path, task):
    rows, random, seen = snapshots(120, unmatched=30), np.random.default_rng(0), []
    true, unmatched = rows["shop"].labels, np.arange(150) >= 120
    for name, labels in {
        "true": true,
        "random": random.integers(0, 2, 150),
        "all equal": np.zeros(150),
        "equal where matched": true * unmatched,
        "none where matched": np.where(unmatched, true, np.nan),
    }.items():
        classes = [f"class {one:.0f}" for one in np.unique(labels[~np.isnan(labels)])] if task == "multiclass" else []
        relabelled = changed(rows, "shop", labels=np.float32(labels), classes=classes)
        job = Job(tmp_path / name, relabelled, protection=None, task=task, checkpoint_seconds=0, learning_rate=0.02)
        wires = Wires()
        await job.train(wires)
        assert len(await job.predict(wires)) == 150
        seen.append(view_of_partner(wires))
        warned = any("learned nothing from any partner" in one for one in job.outcomes["shop"]["train"].warnings)
        assert warned == (name not in ("true", "random"))
        assert not job.outcomes["bank"]["train"].warnings
    assert all(one == seen[0] for one in seen)
    assert {kind for kind, _ in seen[0]} == {*ENCRYPTED, *BOOKKEEPING}

    multiplier = bfv.Multiplier(messages(wires, PublicKey)[0].key)
    to_partner = (one for _, receiver, one in wires.transcript if receiver == "bank" and kind_of(one) == "Ciphertexts")
    values = [value for one in to_partner for value in Ciphertexts.FromString(one[12:]).values]
    assert len(set(values)) == len(values)
    for value in values:
        multiplier.secret_factor(value)


async def test_a_job_of_two_people_goes_the_same_whether_their_labels_are_equal_or_not(tmp_path):
    seen = []
    for labels in [0, 1], [1, 1], [0, 0]:
        job = Whole(
            tmp_path / str(labels), {"age": [30, 40], "y": labels}, {"income": [1, 2]}, protection=None, holdout=0.0
        )
        await job.train()
        seen.append(view_of_partner(job.wires))
        assert len(await job.scores()) == 2
    assert seen[0] == seen[1] == seen[2]


@pytest.mark.parametrize("name", MAIN_TABLES)
def test_the_lead_recovers_little_of_a_column_and_cannot_tell_equal_rows(real_data, tmp_path, name):
    table = Table(real_data, name, tmp_path)
    report = table.train()
    assert report["metrics"]["auc"] > report["alone"]["auc"] + 0.04
    sent = {kind_of(payload) for sender, _, payload in table.last.wires.transcript if sender == table.partner}
    assert sent == {"LayerShape", "Folds", "Ciphertexts", "Saved", "MaskKey"}
    scores, folds, rows = table.view()
    assert scores.shape == (len(rows), 2)
    assert np.mean(list(views.recovered(views.views_of(scores, folds), rows).values())) <= 0.35
    assert len(np.unique(scores, axis=0)) == len(scores)
    assert views.linked(scores, folds, rows) < 0.6  # Exact scores would link every such pair.


async def test_the_difference_of_two_fits_does_not_cancel_the_noise_on_equal_rows(tmp_path):
    rows = changed(snapshots(600), "bank", features=pa.table({"kind": np.resize(["a", "b", "c"], 600)}))
    seen = []
    for turn in 0, 1:
        job = Job(
            tmp_path / str(turn),
            changed(rows, "shop", labels=np.float32(np.arange(700) % 3 == turn)),
            protection=None,
            epochs=1,
        )
        await job.train()
        seen.append(views.received(job, job.wires))
    (first, folds), (second, _) = seen
    equal = (folds == 0) & (np.arange(600) % 3 == 0)
    for scores in first, second, first - second, first + second:
        assert scores[equal].std() > 0.005


@pytest.mark.parametrize("level", ["plain", "dp"])
async def test_the_lead_cannot_solve_a_partners_first_activations_for_its_numbers(tmp_path, level):
    """Gauss-Newton steps on the first network give every number to whoever knows that network's weights."""
    numbers = np.random.default_rng(0).normal(size=(4, 600))
    rows = changed(snapshots(600), "bank", features=pa.table(dict(zip("abcd", numbers, strict=True))))
    job = Job(tmp_path, rows, protection=level, epochs=1, bottom=[256, 64], wire="float32", batch_size=128)
    await job.train()
    settings, (plan,) = job.terms.train, messages(job.wires, TrainingPlan)
    schedule, step = Schedule.accept(plan, settings, 600), job.context("bank", job.terms.plan[1])
    with SnapshotFile.open(step.storage, "match.parquet") as snapshot:
        encoded = Encoded.of(step, ALONE, snapshot, step.earlier["match"].features, schedule.roles, None)
    truth = NetworkInputs.of(encoded.training.shuffled(*schedule.batch(0)))
    sent = torch.frombuffer(bytearray(messages(job.wires, Activations)[0].values), dtype=torch.float32).view(-1, 64)

    def explained(key):
        network, guess = Bottom(encoded.encoder, Design(settings, 1), 1, key), torch.zeros_like(truth.numbers)
        for _ in range(10):
            cut = network(truth._replace(numbers=guess)).detach()
            nudged = [network(truth._replace(numbers=guess + 1e-3 * one)).detach() for one in torch.eye(4)]
            slopes = (torch.stack(nudged, dim=2) - cut[..., None]) / 1e-3
            guess += torch.linalg.lstsq(slopes, (sent - cut)[..., None]).solution[..., 0]
        return 1 - float((guess - truth.numbers).square().mean() / truth.numbers.var())

    assert explained(first_key(step.secret, encoded.training.sample)) > 0.999
    assert explained(b"") < 0.1
    assert explained(first_key(job.context("shop", step.stage).secret, encoded.training.sample)) < 0.1


async def test_another_order_of_keys_shows_the_lead_no_new_number(tmp_path):
    random, kinds = np.random.default_rng(0), {"mail": "mail", "card": "card"}
    ids = {kind: [f"{kind}{number}" for number in range(200)] for kind in kinds}
    shop = ids | {"y": random.integers(0, 2, 200), "options": {"id": kinds}}
    paper, seen = ids | {"income": random.normal(size=200), "options": {"id": kinds}}, []
    trained = Whole(tmp_path, shop, paper, protection=None, epochs=1)
    for keys in ["mail", "card"], ["card", "mail"], ["card"]:
        steps = {"predict": {"model": "offer"}} if seen else {"train": trained.file.train.model_dump(), "predict": {}}
        job = Rehearsal(
            tmp_path,
            trained.file.model_dump(exclude_unset=True, include={"name", "parties"})
            | steps
            | {"match": {"keys": keys}},
        )
        job.stored_models, job.attempt = trained.stored_models, 10 * len(seen)
        for storage in job.storage.values():
            storage.clear("jobs")
        await job.run("match")
        if not seen:
            trained.stored_models = {party: one.model for party, one in (await job.run("train")).items()}
        seen.append(await Whole.scores(job))
    assert seen[0] == seen[1] == seen[2]
