"""A stored policy and its log still open. The files in `policy` are never edited."""

import io
import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.support.stored import learn_after, write_decisions

STORED = Path(__file__).parent / "policy"
EXPECTED = json.loads((STORED / "expected.json").read_text())


def test_the_log_gives_the_same_table():
    write_decisions(STORED, "offer", file := io.BytesIO())
    assert pq.ParquetFile(file).read().drop_columns("time").to_pydict() == EXPECTED["log"]


@pytest.mark.slow
async def test_the_policy_chooses_the_same_and_is_compared_with_one_from_its_log(tmp_path):
    shutil.copytree(STORED, tmp_path / "shop")
    report, chosen = await learn_after(tmp_path, "decisions://offer", EXPECTED["half"], epochs=1)
    assert "current" in report
    assert chosen == EXPECTED["actions"]
