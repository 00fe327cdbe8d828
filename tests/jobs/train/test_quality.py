from statistics import mean

import pytest

from loadtests.quality import compare
from tests.support.steps import Rehearsal


@pytest.mark.slow
@pytest.mark.parametrize(("table", "least_auc"), [("bank", 0.775), ("credit", 0.76), ("criteo", 0.705)])
async def test_a_split_network_has_the_quality_of_pooled_data(real_data, tmp_path, table, least_auc):
    runs = await compare(real_data, table, range(2), tmp_path)
    for run in runs:
        assert run["metrics"]["auc"] >= least_auc
        assert run["metrics"]["auc"] > run["alone"]["auc"] + 0.03
    for metric in "auc", "log_loss":
        assert abs(mean(run["metrics"][metric] - run["pooled"][metric] for run in runs)) <= 0.005


@pytest.mark.slow
async def test_a_bottom_that_ends_in_one_unit_learns_and_leaves_the_leads_own_model_as_it_is(real_data, tmp_path):
    async def trained(name, **settings):
        parties = {one: {"data": str(real_data / "churn" / f"{one}.csv.gz"), "id": "id"} for one in ("lead", "partner")}
        parties["lead"]["label"] = "y"
        job = Rehearsal(tmp_path / name, {"name": "churn", "parties": parties, "train": settings})
        await job.run("match")
        return (await job.run("train"))["lead"].report["train"]

    wide, narrow = (
        await trained("wide", protection="plain"),
        await trained("narrow", protection="plain", bottom=[256, 1]),
    )
    assert narrow["alone"] == wide["alone"]
    for report in narrow, await trained("default", bottom=[256, 1]):
        assert report["metrics"]["auc"] > 0.64 and report["alone"]["auc"] > 0.58
