import math
from pathlib import Path

import numpy as np
import pytest

from ninefold.errors import InputError
from ninefold.protection.dp.labels import Randomised, Response
from ninefold.tables import snapshot
from ninefold.tables.snapshot import TEST, TRAIN, SnapshotFile
from tests.jobs.train.jobs import Job, changed, snapshots
from tests.jobs.train.whole import Whole
from tests.support.steps import Wires


def answers(job, roles=None):
    """The labels as the job's training sees them."""
    step = job.context("shop", job.terms.plan[1])
    with SnapshotFile.open(step.storage, "match.parquet") as true:
        roles = np.full(true.rows, TRAIN, np.int8) if roles is None else roles
        shown = Randomised(
            true, Response.of(step, job.terms.train.epsilon, 2, step.source.options.label_columns), roles
        )
        return np.concatenate([table["labels"].to_numpy() for _, table in shown.tables(["labels"], 0, true.rows)])


def prepared(folder, rows, **settings):
    job = Job(folder, rows, protection="dp", **settings)
    job.wires = Wires()
    return job


@pytest.mark.parametrize(("epsilon", "classes"), [(0.5, 2), (2.0, 2), (4.0, 2), (1.0, 5)])
def test_a_label_is_e_to_the_epsilon_times_as_likely_as_any_other(epsilon, classes):
    rows = 400_000
    labels, people = np.float32(np.arange(rows) % classes), np.arange(rows, dtype=np.uint64)
    noisy = Response(bytes(32), epsilon, classes).answer(labels, people, np.zeros(rows, np.int64))
    shares = np.histogram2d(labels, noisy, classes)[0] / (rows / classes)
    expected = (1 + np.eye(classes) * math.expm1(epsilon)) / (math.exp(epsilon) + classes - 1)
    assert shares == pytest.approx(expected, abs=0.005)


def test_answers_follow_the_secret_and_the_person_and_no_seed_or_order(tmp_path):
    rows = snapshots(2000)
    first = answers(prepared(tmp_path / "first", rows, epsilon=1.0))
    assert (first != rows["shop"].labels).mean() == pytest.approx(1 / (1 + math.e), abs=0.03)
    assert (answers(prepared(tmp_path / "seed", rows, epsilon=1.0, seed=5, model="dcn")) == first).all()
    backwards = changed(rows, "shop", people=rows["shop"].people[::-1].copy(), labels=rows["shop"].labels[::-1].copy())
    assert (answers(prepared(tmp_path / "order", backwards, epsilon=1.0))[::-1] == first).all()
    other = prepared(tmp_path / "other", rows, epsilon=1.0)
    other.secret = "another"
    assert (answers(other) != first).mean() > 0.3
    assert (answers(other, np.full(len(first), TEST, np.int8)) == rows["shop"].labels).all()


def test_each_row_of_one_person_has_its_own_draw_however_the_rows_are_read(tmp_path, monkeypatch):
    rows = changed(snapshots(900), "shop", people=np.repeat(np.uint64([3, 7]), 500), labels=np.zeros(1000, np.float32))
    whole = answers(job := prepared(tmp_path, rows, epsilon=1.0))
    assert whole[:500].mean() == pytest.approx(1 / (1 + math.e), abs=0.06)
    monkeypatch.setattr(snapshot, "_ROWS_AT_ONCE", 64)
    monkeypatch.setattr("ninefold.protection.dp.labels.ROWS_A_PASS", 300)
    assert (answers(job) == whole).all()


async def test_a_timed_row_keeps_its_answer_whichever_of_its_persons_rows_are_there(tmp_path):
    async def by_time(folder, times):
        shop = {"id": ["one"] * len(times), "t": times, "y": times % 2, "options": {"time": "t"}}
        await (job := Whole(folder, shop, {"id": ["one"], "x": [1]}, protection="dp", epsilon=0.5)).run("match")
        with SnapshotFile.open(job.storage["shop"], job.outcomes["shop"]["match"].rows) as true:
            shown = Randomised(true, Response(bytes(32), 0.5, 2), np.zeros(true.rows, np.int8))
            ((_, table),) = shown.tables(["times", "labels"], 0, true.rows)
        return dict(zip(*table.to_pydict().values(), strict=True))

    times = 1_700_000_000 + np.arange(200)
    some, whole = await by_time(tmp_path / "some", times[::3]), await by_time(tmp_path / "all", times)
    assert len(some) == 67
    assert some.items() <= whole.items()


@pytest.mark.slow
async def test_true_labels_that_keep_their_answers_change_nothing_that_the_partner_receives(tmp_path):
    rows, settings = snapshots(400, unmatched=300), {"epsilon": 1.0, "learning_rate": 0.02, "checkpoint_seconds": 0}
    labels = rows["shop"].labels
    job = prepared(tmp_path / "true", rows, **settings)
    same = answers(job) == answers(prepared(tmp_path / "all", changed(rows, "shop", labels=1 - labels), **settings))
    assert same.sum() > 200
    other = prepared(tmp_path / "other", changed(rows, "shop", labels=np.where(same, 1 - labels, labels)), **settings)
    report, other_report = await job.train(), await other.train()
    assert job.wires.transcript == other.wires.transcript
    assert job.hashes["bank"] == other.hashes["bank"]
    assert report["metrics"] != other_report["metrics"]
    assert report["alone"] != other_report["alone"]


@pytest.mark.slow
@pytest.mark.parametrize("task", ["binary", "multiclass", "ctr_cvr"])
async def test_scores_stay_calibrated(tmp_path, monkeypatch, task):
    monkeypatch.chdir(tmp_path)  # a rehearsal's data set is named by its path, and the name seeds the answers
    random, rows = np.random.default_rng(0), 20_000
    wealth = random.normal(size=rows)
    clicked = random.logistic(size=rows) < 1.5 * wealth - 2
    bought = clicked & (random.random(rows) < 0.4)
    shop = {"age": random.normal(size=rows)} | {
        "binary": {"y": clicked},
        "multiclass": {"y": clicked + bought.astype(int)},
        "ctr_cvr": {"c": clicked, "b": bought, "options": {"label": {"click": "c", "conversion": "b"}}},
    }[task]
    job = Whole(Path(), shop, {"wealth": wealth}, task=task, protection="dp", epsilon=1.5, epochs=4, batch_size=256)
    assert (await job.train())["metrics"]["auc"] > 0.75
    scores = await job.scores()
    yes = 1 - scores["score_0"].to_numpy() if task == "multiclass" else scores[1].to_numpy()
    for half in wealth < 0, wealth > 0:  # answers are yes on 22% of the first, and labels on 5%
        assert yes[half].mean() == pytest.approx(clicked[half].mean(), abs=0.025)


async def test_weights_and_a_start_from_true_labels_are_refused(tmp_path):
    shop, paper = {"y": [0, 1] * 50, "w": [1, 9] * 50}, {"x": range(100)}
    with pytest.raises(InputError, match='"dp" cannot cover a weight'):
        await Whole(tmp_path / "weight", shop | {"options": {"weight": "w"}}, paper, protection="dp").train()
    await (first := Whole(tmp_path, shop, paper, epochs=1)).train()
    with pytest.raises(InputError, match="the last version has another `protection`"):
        await Whole(tmp_path, shop, paper, protection="dp", warm_start=True, stored_models=first.models).train()
