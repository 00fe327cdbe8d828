"""A warm start, through real parties."""

from tests.support.companies import Partnership


def test_each_day_starts_from_the_last_version_at_both_parties(tmp_path, tables):
    with Partnership(tmp_path, tables) as pair:
        first = pair.shop.submit(pair.job(train={"epochs": 3, "warm_start": True, "protection": "plain"}))
        before = pair.shop.report(first)
        second = pair.paper.submit(
            pair.job(train={"epochs": 1, "learning_rate": 1e-9, "warm_start": True, "protection": "plain"})
        )
        after = pair.shop.report(second)
        assert [after["model"]["version"], pair.paper.report(second)["model"]["version"]] == [2, 2]
        assert abs(after["train"]["metrics"]["auc"] - before["train"]["metrics"]["auc"]) < 1e-3
        assert after["train"]["metrics"]["auc"] > after["train"]["alone"]["auc"] + 0.1
        assert "no version to start from" in pair.shop.run("logs", first).stdout
