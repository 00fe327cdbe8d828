"""A stored policy and its log still open. The files in `policy` are never edited."""

import io
import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from ninefold.decided.table import Decided
from ninefold.storage.folder import FolderStorage
from ninefold.work.outcome import ModelHalf
from tests.policy.jobs import PolicyJob

STORED = Path(__file__).parent / "policy"
EXPECTED = json.loads((STORED / "expected.json").read_text())


def test_the_log_gives_the_same_table():
    Decided(FolderStorage(STORED), "offer").write(file := io.BytesIO(), whole=True)
    assert pq.ParquetFile(file).read().drop_columns("time").to_pydict() == EXPECTED["log"]


@pytest.mark.slow
async def test_the_policy_chooses_the_same_and_is_compared_with_one_from_its_log(tmp_path):
    shutil.copytree(STORED, tmp_path / "shop")
    job = PolicyJob(tmp_path, "decisions://offer", epochs=1)
    job.stored_models["shop"] = half = ModelHalf(**EXPECTED["half"])
    assert "current" in await job.learn()
    job.outcome.model = half
    assert list(await job.chosen()) == EXPECTED["actions"]
