import dataclasses

import numpy as np
import pyarrow as pa
import pytest

from ninefold.errors import InputError
from ninefold.jobs.online.learning import plan
from ninefold.models.file import OWN, Model
from ninefold.tables import forgetting
from tests.jobs.online.jobs import Job, auc, named, tables

pytestmark = pytest.mark.slow

SHOP, PAPER = tables()
QUICK = {"mlp": {"learning_rate": 0.01}, "linear": {"learning_rate": 0.1}}


def settings(model, **more):
    return {"model": model, **QUICK.get(model, QUICK["mlp"]), **more}


async def predicted(job, folder, *parties):
    later = Job(folder, *parties, step="predict", stored_models=job.models)
    later.attempt = 10
    await later.learn()
    return later.scores


def with_probes(shop, count=40):
    """The last events again, without labels and after all others, so that the final weights score them."""
    more = {name: np.concatenate([values, values[:count]]) for name, values in shop.items() if name != "options"}
    more["at"] = np.append(shop["at"], np.full(count, 10**6))
    more["y"] = pa.array(more["y"], mask=np.arange(len(more["y"])) >= len(shop["y"]))
    return shop | more


@pytest.mark.parametrize("model", ["linear", "mlp"])
async def test_each_row_gets_the_score_from_before_it_was_learned(tmp_path, model):
    job = Job(tmp_path / "true", SHOP, PAPER, **settings(model))
    report, scores, joint = (await job.learn())["train"], job.scores, np.isin(SHOP["id"], PAPER["id"])
    assert scores["id"].to_pylist() == list(SHOP["id"])
    assert scores["joint"].to_pylist() == list(joint)
    assert report["rows"] == joint.sum()
    assert report["metrics"]["auc"] == pytest.approx(auc(SHOP["y"][joint], scores["score"].filter(joint)), abs=1e-3)
    assert report["metrics"]["auc"] > report["alone"]["auc"] + 0.15

    other = Job(tmp_path / "flipped", SHOP | {"y": SHOP["y"] ^ (SHOP["at"] >= 2000)}, PAPER, **settings(model))
    await other.learn()
    same = other.scores["score"].to_numpy() == scores["score"].to_numpy()
    assert same[SHOP["at"] <= 2000].all()
    assert not same[SHOP["at"] > 2100].any()


@pytest.mark.parametrize(
    ("model", "task", "protection"),
    [
        ("linear", "binary", "plain"),
        ("linear", "multiclass", "dp"),
        ("linear", "regression", "encrypted"),
        ("mlp", "ctr_cvr", "plain"),
        ("deepfm", "multiclass", "plain"),
        ("dcn", "regression", "plain"),
        ("din", "binary", "encrypted"),
    ],
)
async def test_a_version_scores_as_the_learner_did_for_each_model_and_task(tmp_path, model, task, protection):
    random, (shop, paper) = np.random.default_rng(1), tables(1280, 100)
    shop["seen"] = np.fromiter((list(named("page", random.integers(0, 5, n))) for n in shop["at"] % 4), object)
    shop["options"] = {"types": {"seen": "sequence"}}
    if task == "ctr_cvr":
        shop |= {"bought": shop["y"] * (shop["price"] > 0)}
        shop["options"] |= {"label": {"click": "y", "conversion": "bought"}}
    elif task != "binary":
        shop["y"] = (shop["y"] + (shop["price"] > 0.5)) * (100 if task == "regression" else 1)
    shop = with_probes(shop, 40 + 80)  # so that the last batch with a label comes before the 40 that are compared
    if task == "ctr_cvr":
        shop["bought"] = pa.array(shop["bought"], mask=shop["y"].is_null().to_numpy(False))
    job = Job(tmp_path, shop, paper, **settings(model, task=task, protection=protection, wire="float32"))
    metrics = (await job.learn())["train"]["metrics"]
    assert metrics["r2"] > 0.25 if task == "regression" else metrics["auc"] > 0.65

    running, stored = job.scores, await predicted(job, tmp_path, shop, paper)
    assert running.schema == stored.schema
    probe = {"multiclass": "score_1", "ctr_cvr": "conversion"}.get(task, "score")
    running, stored = (one[probe].to_numpy()[-40:] for one in (running, stored))
    # For deep models, the moments of the last activations lie between the two.
    assert np.abs(running - stored).mean() < 0.15 * running.std()


async def test_a_linear_version_is_exactly_what_scored_the_last_events(tmp_path):
    shop = with_probes(SHOP | {"tags": np.fromiter((list(named("tag", range(n % 4))) for n in SHOP["at"]), object)})
    job = Job(tmp_path, shop, model="linear")
    await job.learn()
    stored = await predicted(job, tmp_path, shop)
    np.testing.assert_allclose(job.scores["score"][-40:], stored["score"][-40:], atol=1e-6)


async def test_three_parties_and_a_pipeline(tmp_path):
    paper, bank = ({"id": PAPER["id"], name: PAPER[name]} for name in ("income", "trade"))
    job = Job(tmp_path, SHOP, paper, bank, **settings("mlp", pipeline=2, batch_size=32))
    report = (await job.learn())["train"]
    assert report["metrics"]["auc"] > report["alone"]["auc"] + 0.15
    assert [versions.in_use for versions in job.versions.values()] == [1, 1, 1]


@pytest.mark.parametrize(("model", "first"), [("linear", "train"), ("mlp", "train"), ("mlp", "online")])
async def test_a_warm_start_scores_well_from_its_first_event(tmp_path, model, first):
    earlier = Job(tmp_path, SHOP, PAPER, step=first, **settings(model, **({"epochs": 4} if first == "train" else {})))
    await earlier.learn()
    for storage in earlier.storage.values():
        storage.clear(f"jobs/{'0' * 16}")
    few = {name: values[:300] for name, values in SHOP.items()}
    job = Job(tmp_path, few, PAPER, stored_models=earlier.models, model=model, warm_start=True)
    job.versions["shop"].numbered = 1
    assert (await job.learn())["train"]["metrics"]["auc"] > 0.85
    listed = np.concatenate(list(forgetting.load(job.storage["shop"], job.models["shop"].people)))
    assert len(np.unique(listed)) > len(set(few["id"])) + 50


@pytest.mark.parametrize("model", ["linear", "mlp"])
async def test_new_values_are_learned_in_a_bounded_table(tmp_path, monkeypatch, model):
    monkeypatch.setattr(plan, "_LINEAR_LOT", 256)
    random, at = np.random.default_rng(0), np.arange(8000)
    ad = at // 400 * 20 + random.integers(0, 20, len(at))
    shop = {"id": named("person", at), "at": at, "ad": named("ad", ad), "once": named("once", at), "y": ad % 2}
    shop["options"] = {"types": {"once": "category"}}
    job = Job(tmp_path, shop, **settings(model, embeddings=100, batch_size=8))
    report = await job.learn()
    assert report["train"]["metrics"]["auc"] > 0.85
    assert report["online"]["embeddings"]["admitted"] == 400
    assert (report["online"]["drift_column"], report["online"]["drift"] > 0.25) == ("ad", True)
    known = Model.load(job.context("shop", job.terms.plan[0]), job.models["shop"]).encoders[OWN].vocabularies
    assert set(named("ad", range(340, 400))) <= set(known["ad"].values.to_pylist())
    assert (len(known["ad"].values) <= 100, len(known["once"].values)) == (True, 0)


async def test_l1_leaves_useless_weights_at_zero(tmp_path):
    shop = SHOP | {"noise": named("noise", np.random.default_rng(2).integers(0, 300, len(SHOP["y"])))}
    job = Job(tmp_path, shop, model="linear", l1=4.0)
    assert (await job.learn())["train"]["metrics"]["auc"] > 0.6
    weights = Model.load(job.context("shop", job.terms.plan[0]), job.models["shop"]).weights
    assert (weights["own.bottom.table"] == 0).float().mean() > 0.9


async def test_versions_come_on_a_schedule_that_shapes_no_weight_and_pass_a_gate(tmp_path):
    once = Job(tmp_path / "once", SHOP, PAPER, **settings("linear", batch_size=4))
    often = Job(tmp_path / "often", SHOP, PAPER, **settings("linear", batch_size=4, publish_every="0s", min_auc=0.99))
    passed, refused = (await once.learn())["online"], (await often.learn())["online"]
    assert (once.hashes, once.scores) == (often.hashes, often.scores)
    assert (passed["published"], passed["verdict"]["passed"]) == (1, True)
    assert (refused["published"], refused["promoted"]) == (24, 1)
    assert "`min_auc`" in refused["verdict"]["reason"]
    assert often.versions["paper"].in_use == 1

    step = often.context("shop", often.terms.plan[0])
    origins = [
        [Model.load(dataclasses.replace(step, storage=often.storage[party]), versions.halves[n]).origin for n in (1, 2)]
        for party, versions in often.versions.items()
    ]
    assert origins[0] == origins[1] != origins[0][::-1]


@pytest.mark.parametrize(
    ("change", "more", "message"),
    [
        ({"options": {"time": None, "ignore": ["at"]}}, {}, r"\[online\] needs a time"),
        ({"options": {"label": None}}, {}, r"\[online\] needs a label"),
        ({"at": pa.nulls(3000, pa.int64())}, {}, "has a time"),
        ({"id": named("other", range(3000))}, {}, "No rows matched"),
        ({}, {"window": "1h"}, "joins an event and its label"),
        ({}, {"learning_rate": 1000.0}, r"under \[online\]"),
        ({}, {"learning_rate": 99.0}, r"diverged.*under \[online\]"),
    ],
)
async def test_what_cannot_be_learned_is_named(tmp_path, change, more, message):
    with pytest.raises(InputError, match=message):
        await Job(tmp_path, SHOP | change, PAPER, **more).learn()
