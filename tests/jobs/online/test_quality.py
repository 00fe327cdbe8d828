import pytest

from loadtests.online import LEAST_AUC, Table, measure, moving_average


@pytest.mark.slow
async def test_defaults_beat_a_moving_average_on_the_banks_stream(real_data, tmp_path):
    table = Table(real_data, "bank", tmp_path)
    _, _, matched = await table.learn(model="linear", protection="plain")
    for settings in {}, {"model": "linear"}:
        report, scores, joint = await table.learn(**settings)
        found = measure(table.labels[matched], scores[matched])
        assert (report["protection"], matched.sum()) == ("encrypted", 40_714)
        assert joint.sum() == pytest.approx(0.9 * matched.sum(), abs=64)
        assert found["auc"] >= LEAST_AUC
        assert found["log_loss"] < moving_average(table.labels, matched)["log_loss"]
