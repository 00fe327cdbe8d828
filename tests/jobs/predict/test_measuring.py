"""A scored table that has labels measures the model, and its labels change nothing else."""

import dataclasses
import itertools

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from ninefold.jobs.predict import measuring
from tests.support.steps import Rehearsal

LABELS = {
    "binary": {"label": "bought", "positive": "sold"},
    "multiclass": {"label": "tier"},
    "regression": {"label": "spend"},
    "ctr_cvr": {"label": {"click": "click", "conversion": "paid"}},
}
_attempts = itertools.count(0, 10)


def people(start, stop):
    rng, count = np.random.default_rng(1), 900
    x, z = rng.normal(size=(2, count))
    signal = 2 * x + z + rng.logistic(size=count)
    table = {
        "id": [f"person-{number}" for number in range(count)],
        "x": x,
        "bought": np.where(signal > 0, "sold", "lost"),
        "tier": np.array(["Low", "Mid", "Top"])[np.digitize(signal, [-1, 1])],
        "spend": 100 + 10 * signal,
        "click": (signal > 0).astype(int),
        "paid": (signal > 2).astype(int),
        "z": z,
    }
    return pa.table(table)[start:stop]


def with_column(table, name, cells):
    return table.drop_columns(name).append_column(name, pa.array(cells))


class Job(Rehearsal):
    def __init__(self, folder, table, options, steps, *, halves=None, rivals=(), partner=False):
        attempt = next(_attempts)
        pq.write_table(table, path := folder / f"{attempt}.parquet")
        parties = {"shop": {"data": str(path), "id": "id", "features": ["x"]} | options}
        if partner:
            pyarrow.csv.write_csv(people(0, 800).select(["id", "z"]), folder / "paper.csv")
            parties["paper"] = {"data": str(folder / "paper.csv"), "id": "id"}
        super().__init__(folder, {"name": "offer", "parties": parties} | steps, stored_models=halves)
        self.attempt, self.rivals = attempt, [one["shop"].trained_on for one in rivals]

    def context(self, party, stage, line=0):
        return dataclasses.replace(super().context(party, stage, line), rivals=self.rivals)

    async def finish(self):
        for stage in self.terms.plan:
            self.last = await self.run(stage.name)
        for party, storage in self.storage.items():
            storage.clear(self.context(party, stage).folders.checkpoints(stage.name))
        return self


async def trained(folder, table, task="binary", *, partner=False, halves=None, **train):
    steps = {
        "train": {"task": task, "epochs": 2, "model": "mlp"} | train | ({"protection": "plain"} if partner else {})
    }
    job = await Job(folder, table, LABELS[task], steps, partner=partner, halves=halves).finish()
    return {party: outcome.model for party, outcome in job.last.items()}


async def scored(folder, table, halves, options=None, **how):
    job = Job(folder, table, options or {}, {"predict": {"model": "offer"}}, halves=halves, **how)
    await job.finish()
    with job.storage["shop"].open(job.last["shop"].results["scores.parquet"]) as file:
        job.scores = pq.read_table(file)
    job.measurements, job.report = job.last["shop"].measurements, job.last["shop"].report["predict"]
    return job


def auc(labels, scores):
    labels, scores = np.asarray(labels), np.asarray(scores)
    return np.sign(scores[labels][:, None] - scores[~labels]).mean() / 2 + 0.5


def expected(task, table, scores):
    truth, scores = ({name: one[name].to_numpy() for name in one.column_names} for one in (table, scores))
    if task == "binary":
        return {"auc": auc(truth["bought"] == "sold", scores["score"])}
    if task == "multiclass":
        return {"accuracy": np.mean(truth["tier"] == scores["prediction"])}
    if task == "regression":
        return {"rmse": np.sqrt(np.mean((truth["spend"] - scores["score"]) ** 2))}
    both = scores["click"] * scores["conversion"]
    return {"auc": auc(truth["click"] == 1, scores["click"]), "conversion_auc": auc(truth["paid"] == 1, both)}


@pytest.mark.parametrize("task", LABELS)
async def test_two_versions_are_measured_on_the_people_that_are_new_to_both(tmp_path, task):
    old, new = [await trained(tmp_path, people(0, stop), task, holdout=0) for stop in (300, 500)]
    table = people(200, 900)
    first = await scored(tmp_path, table, old, rivals=[new])
    second = await scored(tmp_path, table.take(np.arange(700)[::-1]), new, rivals=[old])

    assert [one.rows for one in first.measurements] == [600, 400]
    assert [(one.rows, one.digest) for one in second.measurements] == [(400, first.measurements[1].digest)]
    assert (first.report["measured"]["rows"], first.report["measured"]["left_out"]) == (600, 100)
    for name, figure in expected(task, table[300:], first.scores[300:]).items():
        assert first.measurements[1].metrics[name] == pytest.approx(figure, rel=1e-5)


async def test_holdouts_are_alike_only_with_the_same_people_and_labels(tmp_path):
    table = people(0, 400)
    flipped = with_column(table, "bought", np.where(table["bought"].to_numpy() == "sold", "lost", "sold"))
    first = await trained(tmp_path, table)
    same = await trained(tmp_path, table.take(np.arange(400)[::-1]), epochs=1)
    others = [await trained(tmp_path, one, **train) for one, train in [(flipped, {}), (table, {"seed": 5})]]
    assert first["shop"].holdout.digest == same["shop"].holdout.digest
    assert len({one["shop"].holdout.digest for one in (first, *others)}) == 3

    warm = [await trained(tmp_path, table, halves=first, warm_start=True, **train) for train in ({}, {"seed": 5})]
    assert warm[0]["shop"].holdout.digest == first["shop"].holdout.digest
    assert warm[1]["shop"].holdout is None, "the version that it started from was trained on those rows"


@pytest.mark.parametrize(
    ("task", "column", "faulty"),
    [
        ("binary", "bought", ["a", "b", "c"]),
        ("binary", "bought", [[1], [0, 1]]),
        ("multiclass", "tier", ["a", "b"]),
        ("multiclass", "tier", [b"\xff"]),
        ("regression", "spend", [{"amount": 1}]),
        ("regression", "spend", ["1", "many", "1e200"]),
        ("ctr_cvr", "paid", [1]),
    ],
)
async def test_no_label_fails_a_job_or_changes_what_the_partner_has(tmp_path, task, column, faulty):
    halves, table = await trained(tmp_path, people(0, 300), task, partner=True), people(600, 900)
    tables = [with_column(table, column, list(itertools.islice(itertools.cycle(one), 300))) for one in (faulty, [""])]
    good, malformed, empty, absent = [
        await scored(tmp_path, one, halves, LABELS[task], partner=True)
        for one in (table, *tables, table.drop_columns(column))
    ]
    assert [(one.rows, one.joint) for one in good.measurements] == [(300, 200)]
    assert "does not hold labels" in malformed.report["unmeasured"]
    assert ("unmeasured" in empty.report) == (task != "ctr_cvr"), "no conversion at all is a label too"
    assert not {"measured", "unmeasured"} & set(absent.report)
    assert not malformed.measurements and not absent.measurements
    for job in malformed, empty, absent:
        assert job.scores == good.scores
        assert job.last["paper"] == good.last["paper"]
        assert job.wires.transcript == good.wires.transcript


async def test_what_cannot_be_measured_fairly_is_not_measured(tmp_path):
    halves, new = await trained(tmp_path, people(0, 300), holdout=0), people(600, 900)
    unlisted = {"shop": halves["shop"].model_copy(update={"all_listed": False})}
    joint = await trained(tmp_path, people(0, 300), partner=True)
    for table, model, options, words in [
        (people(0, 310), halves, {}, "fewer than 20"),
        (new, unlisted, {}, "cannot be recognised"),
        (new, halves, {"id": {"email": "id"}}, "cannot be recognised"),
        (new, joint, {}, "lacks the partners"),
    ]:
        job = await scored(tmp_path, table, model, options)
        assert words in job.report["unmeasured"] and not job.measurements


async def test_a_new_class_counts_as_a_miss_and_a_large_table_is_sampled_by_person(tmp_path, monkeypatch):
    halves, table = await trained(tmp_path, people(0, 300), "multiclass"), people(300, 900)
    table = with_column(table, "tier", ["Another"] * 100 + table["tier"].to_pylist()[100:])
    job = await scored(tmp_path, table, halves)
    assert job.measurements[0].metrics["accuracy"] == expected("multiclass", table, job.scores)["accuracy"]

    monkeypatch.setattr(measuring, "MOST_ROWS", 200)
    shouted = with_column(table, "tier", [one.upper() for one in table["tier"].to_pylist()]).sort_by("x")
    (one,), (other,) = [(await scored(tmp_path, own, halves)).measurements for own in (table, shouted)]
    assert 150 < one.rows < 250
    assert (one.digest, one.metrics) == (other.digest, pytest.approx(other.metrics))
