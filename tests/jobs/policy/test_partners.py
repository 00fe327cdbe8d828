"""A policy with partners: its protection, its workers, its recovery, and its rival."""

import shutil

import numpy as np
import pytest

from ninefold.jobs.policy import fitting
from ninefold.nn import schedule
from ninefold.protection.audit.leak import NO_LEAK
from tests.jobs.policy.jobs import SMALL, PolicyJob
from tests.jobs.policy.logs import Bandit, Courses, Shop
from tests.jobs.train.jobs import at_both_levels, kind_of
from tests.jobs.train.test_recovery import Cut, Killed
from tests.jobs.train.test_workers import _small_pieces, wait_for_threads  # noqa: F401
from tests.support.steps import Wires

pytestmark = pytest.mark.slow
WORLD, FEW = Bandit(8000), Bandit(400)


def some(columns, rows):
    return {name: np.asarray(values)[rows] for name, values in columns.items()}


def under(protection):
    """By default a partner with two columns gives one score, and chance decides how much that tells of four actions."""
    return {"protection": protection, "cut_width": None if protection else 3}


def sequences(customers):
    log, _ = Shop(4).run(Shop().at_random, customers)
    return {name: log[name] for name in log if name != "thrift"}, some(
        {k: log[k] for k in ("id", "thrift")}, range(customers)
    )


@pytest.mark.parametrize(("protection", "gain"), [("plain", 0.06), (None, 0.06), ("dp", 0)])
async def test_the_partners_context_makes_a_better_policy_at_each_level(tmp_path, protection, gain):
    job = PolicyJob(tmp_path, WORLD.shop, some(WORLD.paper, range(7500)), **under(protection), **SMALL)
    report, chosen = await job.learn(), await job.chosen()
    own = WORLD.value(job.actor()(WORLD.shop))
    assert WORLD.value(chosen) > own + gain and report["low"] < WORLD.value(chosen) < report["high"]
    assert report["alone"]["low"] < own < report["alone"]["high"]
    assert (chosen == job.actor()(WORLD.shop))[7500:].all()
    leak = job.outcome.report["train"]["leak"]
    if protection == "plain":
        assert leak["reward"] > 0.95 and leak["action"] > 0.8  # That of actions varies with the first weights.
    elif protection == "dp":
        assert max(leak["reward"], leak["action"]) <= 0.75
    else:
        assert job.terms.policy.level.one_pass and leak == NO_LEAK
    theirs = job.outcomes["paper"]["train"]
    assert "policy" not in theirs.report and not theirs.model.metrics


async def test_under_dp_the_partner_sees_the_same_whatever_the_held_out_decisions_were(tmp_path):
    held, transcripts = np.arange(400) % 4 == 0, []
    for flip in False, True:
        log = FEW.shop | {"split": np.where(held, "test", "train"), "propensity": FEW.shop["propensity"] / (1 + flip)}
        log["reward"] = np.where(held & flip, 1 - log["reward"], log["reward"])
        log["action"] = np.where(held & flip, 3 - log["action"], log["action"])
        job = PolicyJob(tmp_path / "job", log, FEW.paper, protection="dp", **SMALL)
        await job.learn()
        shutil.rmtree(tmp_path / "job")
        transcripts.append((job.hashes["paper"], [len(payload) for _, _, payload in job.wires.transcript]))
    assert transcripts[0] == transcripts[1]


@at_both_levels
async def test_no_name_of_an_action_reaches_the_partner(tmp_path, protection):
    log = FEW.shop | {"action": [f"secret offer {one}" for one in FEW.shop["action"]]}
    await (job := PolicyJob(tmp_path, log, FEW.paper, epochs=1, protection=protection, **SMALL)).learn()
    assert not any(b"secret" in payload for _, _, payload in job.wires.transcript)
    assert b"secret" not in (tmp_path / "paper" / job.models["paper"].path).read_bytes()


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("bandit", {}),
        ("bandit", {"protection": None, "epochs": 2}),
        ("sequences", {"protection": None, "workers": 2}),
        ("sequences", {"epochs": 3}),
        ("sequences", {"workers": 2}),
    ],
)
async def test_a_job_that_is_cut_off_ends_with_the_same_weights_and_report(tmp_path, monkeypatch, kind, settings):
    monkeypatch.setattr(fitting, "_FEWEST_EPOCHS", 1)
    monkeypatch.setattr(fitting, "_PATIENCE", 2)
    monkeypatch.setattr(schedule, "MOST_EPOCHS", 6)
    tables = (FEW.shop, some(FEW.paper, range(380))) if kind == "bandit" else sequences(150)
    settings = SMALL | settings | {"options": {"episode": "id"} if kind == "sequences" else {}}
    await (first := PolicyJob(tmp_path / "first", *tables, **settings | {"epochs": 1})).learn()
    expected = PolicyJob(tmp_path / "whole", *tables, after=first, **settings)
    expected.checkpoint_seconds = 0
    report = await expected.learn()
    assert "current" in report
    for at in len(expected.wires.transcript) // 2, len(expected.wires.transcript) - 2:
        job = PolicyJob(tmp_path / str(at), *tables, after=first, **settings)
        job.checkpoint_seconds = 0
        with pytest.raises(Killed):
            await job.learn(Cut(at))
        wait_for_threads()
        assert (await job.learn(Wires()), job.hashes) == (report, expected.hashes)
        assert sum(line.startswith("Alone, epoch 1:") for line in job.logs["shop"]) == 1


async def test_by_default_two_partners_each_tell_what_suits_a_sequence(tmp_path):
    world = Courses(1000)
    paper, third = (
        {name: world.paper[name] for name in ("id", *own)} for own in (("x0", "x1", "x2"), ("x3", "x4", "x5"))
    )
    job = PolicyJob(tmp_path, world.shop, paper, third, protection=None, cut_width=2, epochs=10, **SMALL)
    report = await job.learn()
    assert world.value(await job.chosen()) > world.value(job.actor()(world.shop)) + 1
    assert report["estimator"] == "fitted_q" and report["alone"]["gain"]["low"] > 0

    fewer = PolicyJob(tmp_path / "fewer", world.shop, paper, protection=None, epochs=1, **SMALL)
    fewer.stored_models, fewer.storage, fewer.attempt = job.models, job.storage, 10
    for storage in job.storage.values():
        storage.clear("jobs")
    assert "current" not in await fewer.learn()
    assert any("trained by other parties" in line for line in fewer.logs["shop"])


@pytest.mark.parametrize(("before", "now"), [("plain", None), (None, "plain")])
async def test_only_a_job_that_may_send_activations_compares_with_another_level(tmp_path, before, now):
    await (first := PolicyJob(tmp_path / "first", FEW.shop, FEW.paper, protection=before, epochs=1, **SMALL)).learn()
    job = PolicyJob(tmp_path / "next", FEW.shop, FEW.paper, protection=now, after=first, epochs=1, **SMALL)
    assert ("current" in await job.learn()) == (now == "plain")
    assert ("RowsToScore" in {kind_of(payload) for _, _, payload in job.wires.transcript}) == (now == "plain")


@at_both_levels
async def test_a_version_is_beaten_only_by_a_clear_gain(tmp_path, protection):
    async def learned(name, paper, after=None, shop=WORLD.shop, **settings):
        job = PolicyJob(tmp_path / name, shop, paper, after=after, **under(protection), **SMALL | settings)
        return job, await job.learn(), job.models["shop"].beats

    poor, report, beats = await learned("poor", None, shop=WORLD.shop | {"reward": 1 - WORLD.shop["reward"]})
    assert "current" not in report and beats is None
    good, report, beats = await learned("good", WORLD.paper, poor, workers=2)
    assert report["current"]["low"] < WORLD.value(await poor.chosen()) < report["current"]["high"]
    assert report["current"]["gain"]["low"] > 0 and beats == "path in use"

    _, report, beats = await learned("same", WORLD.paper, good, warm_start=True, epochs=1)
    assert report["current"]["value"] == pytest.approx(WORLD.value(await good.chosen()), abs=0.06)
    assert report["current"]["gain"]["low"] < 0 < report["current"]["gain"]["high"] and beats is None

    _, report, _ = await learned("reseeded", None, poor, warm_start=True, epochs=1, seed=1)
    assert "may have learned held-out rows" in report["doubts"][-1]

    fewer = {name: WORLD.paper[name] for name in ("id", "taste")}
    job, report, beats = await learned("fewer", fewer, good, epochs=1)
    assert "current" not in report and beats is None
    assert any("lacks some of its features" in line for line in job.logs["paper"])
