"""One party learns from decisions that each stand alone."""

import numpy as np
import pyarrow.csv
import pytest

from ninefold.errors import InputError
from tests.jobs.policy.jobs import OPEN_BANDIT, SMALL, PolicyJob, gap_closed
from tests.jobs.policy.logs import Bandit, drawn
from tests.support.summaries import summary_of

pytestmark = pytest.mark.slow
WORLD = Bandit(6000)


def without(columns, *names):
    return {name: values for name, values in columns.items() if name not in names}


def with_cell(columns, name, row, value):
    return columns | {name: [*columns[name][:row], value, *columns[name][row + 1 :]]}


@pytest.mark.parametrize(("amounts", "model"), [(False, "mlp"), (True, "mlp"), (False, "linear")])
async def test_the_policy_beats_its_log_and_knows_by_how_much(tmp_path, amounts, model):
    world = Bandit(12_000 if amounts else 6000, amounts=amounts)
    job = PolicyJob(tmp_path, world.pooled, **SMALL if model == "mlp" else {"model": model, "learning_rate": 0.02})
    report, actions = await job.learn(), await job.actions()
    value = world.value(actions["action"])
    assert actions.column_names == ["id", "action"] and actions["id"].to_pylist() == list(map(str, world.shop["id"]))
    assert value - world.logged > 0.6 * (world.best - world.logged)
    assert report["low"] < value < report["high"] < (3 if amounts else 1.7) * report["low"]
    assert report["supported"] and report["logged"]["gain"]["low"] > 0 and not job.outcome.warnings
    assert 100 < report["effective_sample_size"] < report["rows"] / 3
    assert [sum(one[key] for one in report["actions"]) for key in ("logged", "new")] == pytest.approx([1, 1], abs=1e-4)


async def test_a_labelled_table_as_a_log_comes_close_to_the_labels(tmp_path, real_data):
    bank, agency = (pyarrow.csv.read_csv(real_data / "bank" / f"{name}.csv.gz") for name in ("bank", "agency"))
    table = bank.join(agency, "customer_id", join_type="inner").sort_by("customer_id").drop_columns("customer_id")
    logged, learned, supervised = await gap_closed(tmp_path, table, "job", batch_size=512)
    assert learned - logged > 0.8 * (supervised - logged) > 0.1


async def test_a_few_clicks_support_no_conclusion(tmp_path, real_data):
    job = PolicyJob(tmp_path, real_data / "bandit" / "bts-all.csv.gz", options=OPEN_BANDIT, **SMALL)
    report = await job.learn()
    assert not report["supported"] and report["logged"]["gain"]["low"] < 0 < report["logged"]["gain"]["high"]
    words = summary_of(job.terms, job.outcome.report, warnings=job.outcome.warnings)
    assert "cannot support a conclusion" in words and "few rewards" in words
    assert (await job.actions()).column_names == ["row", "action"]


async def test_only_allowed_actions_are_chosen(tmp_path):
    rng, names = np.random.default_rng(0), np.array(["no offer", "=best", "007"])
    allowed = np.column_stack([np.ones(2000, bool), rng.random((2, 2000)).T < 0.5])
    taken, propensities = drawn(rng, allowed / allowed.sum(1, keepdims=True))
    log = {"x": rng.normal(size=2000), "action": names[taken], "reward": np.array([0, 2, 1])[taken] + rng.random(2000)}
    log |= {"propensity": propensities, "allowed": ["" if row.all() else "; ".join(names[row]) for row in allowed]}
    report = await (job := PolicyJob(tmp_path, log, epochs=5, **SMALL)).learn()
    assert (await job.chosen() == names[np.where(allowed, [0, 2, 1], -1).argmax(1)]).all()
    assert report["low"] < 0.5 * 2 + 0.25 + 0.5 < report["high"]


@pytest.mark.parametrize("where", ["table", "log"])
async def test_features_of_actions_stand_in_for_decisions_that_are_lacking(tmp_path, where):
    """Each of 300 items is shown a dozen times."""
    rng = np.random.default_rng(0)
    prices, wealth, taken = rng.normal(size=300), rng.normal(size=4000), rng.integers(300, size=4000)
    log = {"wealth": wealth, "action": taken, "propensity": np.full(4000, 1 / 300)}
    log["reward"] = wealth * prices[taken] + rng.normal(size=4000)
    described = {"actions": {"item": range(301), "price": [*prices, 9]}} if where == "table" else {}
    job = PolicyJob(tmp_path, log | ({} if described else {"price": prices[taken]}), **described, **SMALL)
    await job.learn()
    chosen = (await job.chosen()).astype(int)
    assert chosen.max() < 300  # one that was never tried is left to exploring
    assert (wealth * prices[chosen]).mean() > 0.8 * (wealth[:, None] * prices).max(1).mean()
    assert list(job.models["shop"].features) == ["wealth"]


@pytest.mark.parametrize("missing", [6000, 1500])
async def test_missing_propensities_are_estimated_with_a_warning(tmp_path, missing):
    some = {"propensity": [None] * missing + list(WORLD.shop["propensity"][missing:])} if missing < 6000 else {}
    job = PolicyJob(tmp_path, without(WORLD.pooled, "propensity") | some, **SMALL)
    report = await job.learn()
    assert f"{missing:,} decisions were missing, and were estimated" in job.outcome.warnings[0]
    assert report["estimated_propensities"] == pytest.approx(missing / 5, rel=0.2)
    value = WORLD.value(await job.chosen())
    assert all(one["low"] < value < one["high"] for one in report["estimates"].values())


async def test_propensities_that_do_not_fit_the_log_are_noticed(tmp_path):
    log = WORLD.pooled | {"propensity": WORLD.shop["propensity"] / 2}
    report = await PolicyJob(tmp_path, log, epochs=3, **SMALL).learn()
    assert not report["supported"] and "propensities are too low" in report["doubts"][0]


async def test_a_log_that_never_explored_supports_nothing(tmp_path):
    taken = (WORLD.shop["age"] > 0) * 1
    log = WORLD.pooled | {"action": taken, "reward": WORLD.means[np.arange(6000), taken], "propensity": np.ones(6000)}
    report = await PolicyJob(tmp_path, log, epochs=5, **SMALL).learn()
    assert not report["supported"] and "the log lacks about" in report["doubts"][0]
    assert report["logged"]["gain"]["low"] < 0


async def test_rows_without_a_decision_get_an_action_and_no_holdout_gives_no_value(tmp_path):
    log = with_cell(with_cell(Bandit(300).pooled, "action", 3, None), "reward", 4, None)
    report = await (job := PolicyJob(tmp_path, log, holdout=0.0, epochs=1, **SMALL)).learn()
    assert job.outcomes["shop"]["match"].report["data"]["skipped"]["no_decision"] == 2
    assert (report["value"], report["supported"]) == (None, False) and None not in await job.chosen()


SOME = Bandit(200).pooled


@pytest.mark.parametrize(
    ("log", "settings", "words"),
    [
        *((with_cell(SOME, "propensity", 6, bad), {}, "is impossible on row 7") for bad in (0, -0.1, 1.5)),
        (with_cell(SOME, "propensity", 6, np.inf), {}, "is impossible on row 7"),
        (SOME | {"propensity": ["likely"] * 200}, {}, "not a number"),
        (SOME | {"reward": ["much"] * 200}, {}, '"reward"'),
        (SOME | {"reward": np.zeros(200)}, {}, "same reward"),
        (SOME | {"action": np.zeros(200)}, {}, "one value"),
        (SOME | {"allowed": ["0,1"] * 200}, {}, "does not list the action that was taken"),
        (without(SOME, "reward"), {}, "needs the reward"),
        (SOME | {"episode": range(200)}, {}, "needs a time"),
        (SOME, {"discount": 0.9}, "is for sequences"),
        (SOME, {"learning_rate": 1000.0}, r"under \[policy\]"),
        (SOME, {"actions": {"name": ["a", "b"]}}, "lists no action of"),
        (SOME, {"actions": {"name": [0, 0, 1]}}, "repeats an action on row 2"),
        (SOME | {"reward": np.arange(200)}, {"protection": "dp"}, "only rewards of 0 or 1"),
    ],
)
async def test_a_faulty_log_is_refused_with_its_cause(tmp_path, log, settings, words):
    with pytest.raises(InputError, match=words):
        await PolicyJob(tmp_path, log, **settings).learn()


async def test_an_allowed_action_that_the_policy_cannot_know_is_pointed_out(tmp_path):
    log = SOME | {"allowed": ["0, 1, 2, 3", "0|1|2|3|new", ""] + ["3;2;1;0"] * 197}
    for name, actions, words in ("bare", None, "names 1 action"), ("listed", {"a": [*"0123", "new"]}, "lists 1 action"):
        await (job := PolicyJob(tmp_path / name, log, actions=actions, epochs=1)).learn()
        (warning,) = job.outcomes["shop"]["match"].warnings
        assert words in warning


async def test_a_table_of_actions_says_where_it_differs_from_the_log(tmp_path):
    actions = {"cost": ["1", "2", "about 3", "4"], "action": ["0", "1", "2", "three"]}
    job = PolicyJob(tmp_path, SOME, actions=actions, epochs=1)
    await job.learn()
    cost, unlisted, untried = job.outcomes["shop"]["match"].warnings
    assert "is read as a category" in cost and "lacks 1 action" in unlisted and "lists 1 action" in untried
    assert set(await job.chosen()) <= {"0", "1", "2"}
