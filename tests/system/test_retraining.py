"""A warm start, through real parties."""

import pytest

from ninefold.models.registry import model_key
from tests.support.companies import Partnership


@pytest.fixture(scope="module")
def pair(tmp_path_factory, tables):
    with Partnership(tmp_path_factory.mktemp("pair"), tables) as pair:
        yield pair


def two_days(pair, name, **train):
    """The second hardly learns, so it is as good as the first only if it starts from that at both parties."""
    first = pair.shop.submit(pair.job(name, train=train | {"epochs": 3, "warm_start": True}))
    before = pair.shop.report(first)
    second = pair.paper.submit(pair.job(name, train=train | {"epochs": 1, "learning_rate": 1e-9, "warm_start": True}))
    after = pair.shop.report(second)
    assert [after["model"]["version"], pair.paper.report(second)["model"]["version"]] == [2, 2]
    assert abs(after["train"]["metrics"]["auc"] - before["train"]["metrics"]["auc"]) < 1e-3
    assert after["train"]["metrics"]["auc"] > after["train"]["alone"]["auc"] + 0.1
    assert "no version to start from" in pair.shop.run("logs", first).stdout


def test_each_day_starts_from_the_last_version_and_keeps_the_partners_layer(pair):
    """Every fit of a layer draws new shares."""
    two_days(pair, "offer")
    for company in pair.both:
        first, second = company.stored(lambda party: party.models.get(model_key("shop", "offer"))).versions
        assert first.half.shares_sha256 and first.half.shares_sha256 == second.half.shares_sha256


def test_a_split_network_starts_from_the_last_version_at_both_parties(pair):
    two_days(pair, "split", protection="plain")
