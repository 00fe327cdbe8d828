"""Each task learns what only it can, and gives its own columns."""

import numpy as np
import pytest

from ninefold.errors import InputError
from tests.jobs.train.jobs import at_both_levels
from tests.jobs.train.whole import Whole
from tests.support.summaries import summary_of

ROWS = 2500


@pytest.mark.slow
@pytest.mark.parametrize("model", ["mlp", "linear", "deepfm"])
@at_both_levels
async def test_multiclass_tells_apart_classes_that_need_both_parties(tmp_path, model, protection):
    own, theirs = np.random.default_rng(0).integers(0, 2, (2, ROWS))
    classes = np.array(["10", "2.0", "Gold", "silver"])[2 * own + theirs].tolist()
    classes[0], classes[1] = classes[0].upper(), None
    job = Whole(
        tmp_path, {"a": own, "y": classes}, {"b": theirs}, task="multiclass", model=model, protection=protection
    )
    report = await job.train()
    assert report["metrics"]["accuracy"] > 0.99 > 0.6 > report["alone"]["accuracy"]
    assert "lift on matched rows: accuracy +0." in summary_of(job.terms, {"train": report})

    scores = await job.scores()
    assert [name.lower() for name in scores.column_names] == [
        *("id", "prediction", "score_2", "score_10", "score_gold", "score_silver", "joint")
    ]
    assert [one.lower() for one in scores["prediction"].to_pylist()[2:]] == [
        c.lower().removesuffix(".0") for c in classes[2:]
    ]
    assert np.allclose(sum(column.to_numpy() for column in scores.columns[2:-1]), 1)


@at_both_levels
async def test_regression_predicts_in_the_labels_own_unit(tmp_path, protection):
    own, theirs = np.random.default_rng(0).uniform(-1, 1, (2, ROWS))
    spend = -5e6 + 1e5 * (own + 2 * theirs)
    job = Whole(tmp_path, {"a": own, "y": spend}, {"b": theirs}, task="regression", protection=protection)
    report = await job.train()
    assert report["metrics"]["r2"] > 0.98 > 0.3 > report["alone"]["r2"]
    assert report["lift"]["rmse"]["high"] < -5e4
    assert "RMSE" in summary_of(job.terms, {"train": report})
    assert np.abs((await job.scores())["score"].to_numpy() - spend).mean() < 2e4


@pytest.mark.slow
@at_both_levels
async def test_ctr_cvr_learns_the_conversion_rate_after_a_click_from_all_impressions(tmp_path, protection):
    random = np.random.default_rng(0)
    curious, rich = random.integers(0, 2, (2, 4 * ROWS))
    clicked = random.random(len(rich)) < np.where(curious, 0.8, 0.2)
    bought = clicked & (random.random(len(rich)) < np.where(rich, 0.7, 0.1))
    shop = {"a": curious, "clicked": clicked, "bought": np.where(clicked, bought, None).tolist()}
    shop["options"] = {"label": {"conversion": "bought", "click": "clicked"}}
    job = Whole(tmp_path, shop, {"b": rich}, task="ctr_cvr", epochs=3, protection=protection)
    report = await job.train()
    assert report["lift"]["conversion_auc"]["low"] > 0.1 > 0.02 > abs(report["lift"]["auc"]["value"])

    scores = await job.scores()
    assert scores.column_names == ["id", "click", "conversion", "joint"]
    share = 1 if protection else 0.95  # By default a score has noise, so equal rows are not predicted alike.
    assert np.quantile(np.abs(scores["click"].to_numpy() - np.where(curious, 0.8, 0.2)), share) < 0.06
    assert np.quantile(np.abs(scores["conversion"].to_numpy() - np.where(rich, 0.7, 0.1)), share) < 0.08


TWO = {"options": {"label": {"click": "c", "conversion": "v"}}}


@pytest.mark.parametrize(
    ("shop", "task", "words"),
    [
        ({"y": [*"abc"]}, "binary", "has 3 classes.*set `task`"),
        ({"y": ["--5"] * 3}, "multiclass", "has only one class"),
        ({"y": ["1", "2", "secret"]}, "regression", "not a number on row 3"),
        ({"y": [0, 1, 0]}, "ctr_cvr", 'click = "COLUMN"'),
        ({"c": [0, 1, 1], "v": [0, 1, 0]} | TWO, "binary", 'click = "COLUMN"'),
        ({"c": [0, 1, 1], "v": [1, 1, 0]} | TWO, "ctr_cvr", "conversion without a click.*on row 1"),
        ({"y": [0, 1, 0], "w": [1, -1, 1], "options": {"weight": "w"}}, "binary", "negative on row 2"),
    ],
)
async def test_a_label_that_does_not_suit_the_task_is_refused(tmp_path, shop, task, words):
    with pytest.raises(InputError, match=words) as caught:
        await Whole(tmp_path, shop | {"x": [1, 2, 3]}, task=task).train()
    assert "secret" not in str(caught.value)
