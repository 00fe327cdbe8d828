"""What the activations give away, of the labels and of the partner's columns."""

import numpy as np
import pytest
import torch

from loadtests.protection import Table
from ninefold.nn.encoder import Encoder
from ninefold.nn.process_group import ALONE
from ninefold.protection.audit.exposure import Sent, recoverable
from tests.jobs.train.jobs import Job, alone, changed, snapshots
from tests.protection.attacks import attack

ROWS = snapshots(3000)
QUICK = {"epochs": 3, "learning_rate": 0.01, "batch_size": 128}


async def test_activations_tell_the_labels_only_where_the_partners_columns_do(tmp_path):
    telling = (await Job(tmp_path / "telling", ROWS, **QUICK).train())["leak"]
    unrelated = changed(ROWS, "shop", labels=np.roll(ROWS["shop"].labels, 1))
    blind = (await Job(tmp_path / "blind", unrelated, **QUICK).train())["leak"]
    assert min(telling["spectral"], telling["probe"]) > 0.8
    assert max(blind["spectral"], blind["probe"]) < 0.6


@pytest.mark.parametrize(("width", "low", "high"), [(1, 0.1, 0.4), (16, 0.5, 1)])
async def test_a_wide_cut_shows_every_column_and_a_narrow_one_shows_some_over_its_passes(tmp_path, width, low, high):
    features = ROWS["bank"].features.append_column("shoe_size", [np.random.default_rng(1).normal(size=3000)])
    job = Job(tmp_path, changed(ROWS, "bank", features=features), bottom=[32, width], **QUICK)
    assert "recoverable" not in await job.train()
    report = job.outcomes["bank"]["train"].report["train"]
    assert "leak" not in report
    assert report["recoverable"]["yearly_income"] > 0.5
    assert low < report["recoverable"]["shoe_size"] <= high


async def test_a_party_alone_has_nothing_to_audit(tmp_path):
    report = await Job(tmp_path, alone(snapshots(100)), epochs=1, protection="encrypted").train()
    assert report["protection"] == "plain"
    assert "leak" not in report


def test_columns_that_no_single_pass_shows_are_found_in_all_passes_together():
    encoder, rows = Encoder(quantiles={name: [0.0, 1.0] for name in "abc"}), np.arange(0, 2000, 2)
    records, sent = np.zeros(len(rows), encoder.record), Sent(rows, width=1)
    records["numbers"] = np.random.default_rng(0).normal(size=(len(rows), 3))
    passes = torch.from_numpy(records["numbers"].T.copy())[..., None]
    for activations in passes:
        sent.watch(rows + 1, torch.ones_like(activations))
        sent.watch(rows, activations)
    last = recoverable(encoder, records, passes[-1])
    assert last["c"] > 0.99 and max(last["a"], last["b"]) < 0.05
    assert min(sent.recoverable(encoder, records, passes[-1], ALONE).values()) > 0.95


@pytest.mark.parametrize("level", ["plain", "dp"])
async def test_both_parties_count_the_cuts_width_for_every_pass_and_for_prediction(tmp_path, level):
    job = Job(tmp_path, snapshots(100), epochs=3, protection=level)
    await job.train()
    await job.predict()
    for outcomes in job.outcomes.values():
        assert [outcomes[stage].report["train"]["scores_per_person"] for stage in ("train", "predict")] == [24, 32]


@pytest.mark.slow
def test_a_partner_that_attacks_its_transcript_finds_what_the_audit_reports(real_data, tmp_path):
    table = Table(real_data, "bank", tmp_path)
    report, found = table.train(protection="plain", epochs=3), attack(table.last)
    assert found == pytest.approx({test: report["leak"][test] for test in found}, abs=0.03)
    assert min(found["norm"], found["direction"]) >= 0.9
