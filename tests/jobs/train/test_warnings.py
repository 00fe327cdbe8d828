"""The warning of a constant model goes by the scores, since a small holdout can have an AUC of 0.5 by chance."""

import numpy as np
import pytest

from tests.jobs.train.whole import Whole

N = np.arange(200)


async def warns(job):
    await job.train()
    return any("the same score" in warning for warning in job.outcomes["shop"]["train"].warnings)


@pytest.mark.parametrize(("task", "classes"), [("binary", 2), ("multiclass", 3)])
async def test_a_model_that_gives_all_rows_one_score_is_pointed_out(tmp_path, task, classes):
    held_out = N >= 160
    shop = {"y": N % classes, "x": np.where(held_out, 3, N % 7), "part": np.where(held_out, "test", "train")}
    assert await warns(Whole(tmp_path, shop | {"options": {"split": "part"}}, task=task))


async def test_scores_that_differ_get_no_such_warning_at_an_auc_of_one_half(tmp_path):
    x, y = np.append(N % 2, [0, 0, 1, 1]), np.append(N % 2, [0, 1, 0, 1])
    job = Whole(tmp_path, {"y": y, "x": x, "part": ["train"] * 200 + ["test"] * 4, "options": {"split": "part"}})
    assert not await warns(job)
    assert job.outcomes["shop"]["train"].report["train"]["metrics"]["auc"] == 0.5
