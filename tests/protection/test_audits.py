"""What the activations give away, of the labels and of the partner's columns."""

import numpy as np
import pytest

from tests.trainer.jobs import Job, alone, changed, snapshots

ROWS = snapshots(3000)
QUICK = {"epochs": 3, "learning_rate": 0.01, "batch_size": 128}


async def test_activations_tell_the_labels_only_where_the_partners_columns_do(tmp_path):
    telling = (await Job(tmp_path / "telling", ROWS, **QUICK).train())["leak"]
    unrelated = changed(ROWS, "shop", labels=np.roll(ROWS["shop"].labels, 1))
    blind = (await Job(tmp_path / "blind", unrelated, **QUICK).train())["leak"]
    assert min(telling["spectral"], telling["probe"]) > 0.8
    assert max(blind["spectral"], blind["probe"]) < 0.6


@pytest.mark.parametrize(("width", "wide"), [(1, False), (16, True)])
async def test_a_narrow_cut_shows_only_the_column_that_matters_and_a_wide_one_others_too(tmp_path, width, wide):
    features = ROWS["bank"].features.append_column("shoe_size", [np.random.default_rng(1).normal(size=3000)])
    job = Job(tmp_path, changed(ROWS, "bank", features=features), bottom=[32, width], **QUICK)
    assert "recoverable" not in await job.train()
    report = job.outcomes["bank"]["train"].report["train"]
    assert "leak" not in report
    assert report["recoverable"]["yearly_income"] > 0.5
    assert report["recoverable"]["shoe_size"] > 0.5 if wide else report["recoverable"]["shoe_size"] < 0.1


async def test_a_party_alone_has_nothing_to_audit(tmp_path):
    report = await Job(tmp_path, alone(snapshots(100)), epochs=1, protection="encrypted").train()
    assert report["protection"] == "plain"
    assert "leak" not in report
