"""The estimators, on decisions whose truth is known."""

import numpy as np
import pyarrow.csv
import pytest

from ninefold.jobs.policy.bandits import Decisions
from ninefold.jobs.policy.estimates import student
from tests.jobs.policy.logs import Bandit


def decisions_of(rewards, propensities, people=None, weights=None):
    people = np.arange(len(rewards)) if people is None else people
    weights = np.ones(len(rewards)) if weights is None else weights
    return Decisions(np.array(rewards, float), np.array(propensities), weights, people, (0, max(np.max(rewards), 1)))


def test_four_rows_by_hand():
    log, chances = decisions_of([1, 0, 1, 0], [0.5, 0.25, 0.8, 0.1]), np.array([1, 1, 0.0, 0.5])
    assert log.logged().value == 0.5
    assert log.ips(chances).value == pytest.approx(2 / 4)
    assert log.snips(chances).value == pytest.approx(2 / (2 + 4 + 5))
    robust = log.doubly_robust(chances, np.full(4, 0.2), np.full(4, 0.3))
    assert robust.value == pytest.approx(0.3 + (2 * 0.8 - 4 * 0.2 - 5 * 0.2) / 4)
    assert log.snips(np.zeros(4)) is None


def test_a_weight_of_two_is_the_row_twice():
    weighted = decisions_of([1, 0, 1], [0.5, 0.25, 0.8], weights=np.array([2.0, 1, 1]))
    repeated = decisions_of([1, 1, 0, 1], [0.5, 0.5, 0.25, 0.8], people=np.array([0, 0, 1, 2]))
    one, other = weighted.ips(np.ones(3)), repeated.ips(np.ones(4))
    assert (one.value, one.standard_error) == pytest.approx((other.value, other.standard_error))


def test_the_open_bandit_pipelines_figures_for_the_random_policy(real_data):
    table = pyarrow.csv.read_csv(real_data / "bandit" / "bts-all.csv.gz")
    rewards, items = table["click"].to_numpy(), table["item_id"].to_numpy()
    log, chances = decisions_of(rewards, table["propensity_score"].to_numpy()), np.full(len(table), 1 / 80)
    rates = np.bincount(items, rewards) / np.bincount(items)
    estimates = log.ips(chances), log.snips(chances), log.doubly_robust(chances, rates[items], rates.mean())
    assert [one.value for one in estimates] == pytest.approx([0.002360, 0.002334, 0.002088], abs=5e-7)
    assert estimates[0].standard_error == pytest.approx(0.00087, abs=5e-6)
    assert all(one.interval()["low"] < 0.0038 < one.interval()["high"] for one in estimates)  # as it was observed


@pytest.mark.slow
@pytest.mark.parametrize("world", [{}, {"base": -5.0}, {"amounts": True, "visits": 5}, {"actions": 20, "skew": 2.0}])
def test_intervals_cover_the_truth_even_with_a_wrong_model(world):
    def policy(people):
        return (people.paper["taste"] > 0) * 1

    everyone, covered = Bandit(200_000, seed=999, **world), []
    truth, logged = everyone.value(policy(everyone)), everyone.logged
    for seed in range(200):
        sample = Bandit(1000, seed=seed, **world)
        log = decisions_of(*(sample.shop[name] for name in ("reward", "propensity", "id")))
        chances, guess = (policy(sample) == sample.shop["action"]) * 1.0, np.full(1000, 2 * logged)
        robust = log.doubly_robust(chances, guess, guess)
        cases = [(log.ips(chances), truth), (log.snips(chances), truth), (robust, truth)]
        cases.append((robust - log.logged(), truth - logged))
        covered.append([one.interval()["low"] <= true <= one.interval()["high"] for one, true in cases])
    assert np.mean(covered, axis=0).min() >= 0.92


def test_a_log_without_a_click_does_not_prove_that_there_are_none():
    interval = decisions_of(np.zeros(100), np.full(100, 0.5)).ips(np.resize([1.0, 0], 100)).interval()
    assert interval["low"] == 0 and 0.04 < interval["high"] < 0.1


def test_an_estimate_that_is_impossible_has_the_widest_interval():
    interval = decisions_of(np.resize([1.0, 0], 1000), np.full(1000, 0.01)).ips(np.ones(1000)).interval()
    assert interval == {"value": 1, "low": 0, "high": 1}


def test_students_quantile():
    assert [student(freedom) for freedom in (2, 5, 30, 1e9)] == pytest.approx([4.303, 2.571, 2.042, 1.96], rel=0.01)
