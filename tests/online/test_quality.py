import pytest

from loadtests.online import LEAST_AUC, Table, measure, moving_average


@pytest.mark.slow
async def test_defaults_beat_a_moving_average_on_the_banks_stream(real_data, tmp_path):
    table = Table(real_data, "bank", tmp_path)
    for settings in {}, {"model": "linear"}:
        report, scores, joint = await table.learn(**settings)
        found = measure(table.labels[joint], scores[joint])
        assert (report["protection"], joint.sum()) == ("noise", 40_714)
        assert found["auc"] >= LEAST_AUC
        assert found["log_loss"] < moving_average(table.labels, joint)["log_loss"]
