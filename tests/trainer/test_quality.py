from statistics import mean

import pytest

from loadtests.quality import compare


@pytest.mark.slow
@pytest.mark.parametrize(("table", "least_auc"), [("bank", 0.775), ("credit", 0.76), ("criteo", 0.705)])
async def test_defaults_give_the_quality_of_pooled_data(real_data, tmp_path, table, least_auc):
    runs = await compare(real_data, table, range(2), tmp_path)
    for run in runs:
        assert run["metrics"]["auc"] >= least_auc
        assert run["metrics"]["auc"] > run["alone"]["auc"] + 0.03
    for metric in "auc", "log_loss":
        assert abs(mean(run["metrics"][metric] - run["pooled"][metric] for run in runs)) <= 0.005
