import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from tests.support.steps import Rehearsal


@pytest.fixture(scope="module")
def examples(tmp_path_factory):
    folder = shutil.copytree(
        Path(__file__).parents[3] / "examples/generated", tmp_path_factory.mktemp("examples") / "copy"
    )
    subprocess.run([sys.executable, folder / "generate.py"], check=True)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "metric"),
    [("clicks", "auc"), ("conversions", "conversion_auc"), ("recall", "recall_at_20"), ("credit-risk", "auc")],
)
async def test_in_each_example_the_partner_surely_helps(examples, monkeypatch, name, metric):
    monkeypatch.chdir(examples)
    job = Rehearsal(examples / name, tomllib.loads(Path(f"{name}.toml").read_text()))
    *_, trained, scored = [(await job.run(stage.name))[job.terms.lead] for stage in job.terms.plan]
    assert trained.report["train"]["lift"][metric]["low"] > 0
    assert 0 < scored.report["predict"]["joint"] < scored.report["predict"]["rows"]
