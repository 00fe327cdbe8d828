"""Rewards that come later."""

import numpy as np
import pytest

from ninefold.errors import InputError
from ninefold.jobs.policy.log import Episodes
from tests.jobs.policy.jobs import SMALL, PolicyJob
from tests.jobs.policy.logs import Shop, drawn, lean, mediocre, play

pytestmark = pytest.mark.slow


def test_returns_stop_at_an_episodes_end_and_where_a_trace_is_cut():
    episodes = Episodes(np.arange(4), np.array([False, False, True, True]), np.float32([1, 2, 4, 8]))
    assert episodes.returns(0.5).tolist() == [3, 4, 4, 8]
    assert episodes.returns(0.5, np.float32([0, 10, 20, 30]), np.float32([1, 1, 0, 1])).tolist() == [7, 12, 4, 8]


async def test_where_discounts_spoil_customers_the_sequential_policy_beats_the_bandit(tmp_path):
    shop = Shop()
    log, logged = shop.run(shop.at_random, 1500)
    order = np.random.default_rng(0).permutation(len(log["id"]))
    log = {name: values[order] for name, values in log.items()}
    bandit = PolicyJob(tmp_path / "bandit", log, **SMALL)
    sequential = PolicyJob(tmp_path / "sequential", log, options={"episode": "id"}, discount=1.0, **SMALL)
    _, report = await bandit.learn(), await sequential.learn()
    greedy, patient = (shop.run(job.actor(), 5000, 1)[1].mean() for job in (bandit, sequential))
    assert patient > 1.2 * greedy and patient > 1.15 * logged.mean()
    assert report["estimator"] == "fitted_q" and report["supported"] and report["low"] < patient < report["high"]
    assert report["logged"]["low"] < logged.mean() < report["logged"]["high"]
    assert report["rows"] == 12 * report["episodes"]


async def test_from_a_mediocre_log_it_balances_the_pole_far_longer(tmp_path):
    log, logged = play("CartPole-v1", mediocre(lean, 2, 0.5), 400)
    await (job := PolicyJob(tmp_path, log, batch_size=256)).learn()
    assert play("CartPole-v1", job.actor(), 30, 1)[1].mean() > 2 * logged.mean()


async def test_the_penalty_keeps_to_what_the_log_has_often_tried(tmp_path):
    rng = np.random.default_rng(0)
    taken, propensities = drawn(rng, np.tile([0.97, 0.03], (3000, 1)))
    log = {"episode": np.arange(3000) // 2, "time": np.arange(3000), "x": rng.normal(size=3000), "action": taken}
    log |= {"propensity": propensities, "reward": rng.normal(size=3000) + taken}
    shares = []
    for conservative in 0.0, 30.0:
        job = PolicyJob(tmp_path / str(conservative), log, conservative=conservative, discount=0.5, epochs=10, **SMALL)
        await job.learn()
        shares.append((await job.chosen() == "1").mean())
    assert shares[0] > 0.9 and shares[1] < 0.05


async def test_few_episodes_support_nothing_and_faulty_ones_are_refused(tmp_path):
    log, _ = Shop().run(Shop().at_random, 40)
    job = PolicyJob(tmp_path, log | {"time": log["time"] // 2}, options={"episode": "id"}, epochs=1, **SMALL)
    assert "the holdout has only" in (await job.learn())["doubts"][0]
    assert "240 steps had the time of another" in job.outcome.warnings[0]
    with pytest.raises(InputError, match="is empty on row 1, and each step"):
        await PolicyJob(tmp_path / "gap", log | {"time": [None, *log["time"][1:]]}, options={"episode": "id"}).learn()
