"""A new kind of job needs one folder, one line in the list of kinds and one field of the job.

The folder `tally` is added in that way to a copy of the library, on which two real parties then run.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ninefold
from tests.support.companies import Partnership

pytestmark = pytest.mark.slow

LINE = "kinds.py", "from ninefold.jobs.tally.kind import TallyKind", "    PredictKind(),\n", "    TallyKind(),\n"
FIELD = (
    "job.py",
    "from ninefold.jobs.tally.section import Tally",
    "    predict: Predict | None = None\n",
    "    tally: Tally | None = None\n",
)


def library_with(folder, *edits):
    """Returns the PYTHONPATH under which the edited copy is found."""
    jobs = shutil.copytree(Path(ninefold.__file__).parent, folder / "ninefold") / "jobs"
    shutil.copytree(Path(__file__).parent / "tally", jobs / "tally")
    for name, imported, after, added in edits:
        source = (jobs / name).read_text()
        assert source.count(after) == 1
        source = source.replace("\nfrom ninefold", f"\n{imported}\nfrom ninefold", 1)
        (jobs / name).write_text(source.replace(after, after + added))
    return os.pathsep.join(filter(None, [str(folder), os.getenv("PYTHONPATH")]))


@pytest.mark.parametrize("edit", [LINE, FIELD], ids=["the line", "the field"])
def test_neither_the_line_nor_the_field_works_alone(tmp_path, edit):
    variables = os.environ | {"PYTHONPATH": library_with(tmp_path, edit)}
    done = subprocess.run(
        [sys.executable, "-c", "import ninefold.jobs.job"], env=variables, capture_output=True, check=False
    )
    assert b"both a field of `Sections` and a line in `KINDS`: tally" in done.stderr


def test_a_toy_kind_goes_through_rules_approval_budgets_stages_and_the_report(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", library_with(tmp_path / "library", LINE, FIELD))
    tables = tmp_path / "shop.csv", tmp_path / "paper.csv"
    tables[0].write_text("id\n" + "".join(f"person-{number}\n" for number in range(50)))
    tables[1].write_text("id,amount\n" + "".join(f"person-{number},{number}\n" for number in range(20, 100)))

    with Partnership(tmp_path, tables, label=None, auto_approve=False, forked=False) as pair:
        shop, paper = pair.both

        def share(*rules):
            options = [part for rule in rules for part in ("--rule", rule)]
            paper.run("data", "add", "people", tables[1], "--id", "id", "--share-with", shop.name, "--loosen", *options)

        def submit():
            job = shop.submit(pair.job(tally={"round_to": 100}))
            paper.until(job, lambda status: True)
            return job

        share("steps=match,train")
        assert "and not tally" in shop.ended(submit())["error"]

        paper.run("data", "add", "people", tables[1], "--id=id", "--share-with=shop", "--auto-approve", "--loosen")
        status = paper.until(unasked := submit(), lambda status: status["waiting"])
        assert 'it has the step "tally"' in status["waiting"]
        shop.run("cancel", unasked)

        share("steps=tally", "predictions_per_day=40")
        job = submit()
        assert "learns the total of the matched rows' amounts, to the nearest 100" in paper.run("status", job).stdout
        paper.run("approve", job)
        assert "The amounts add up to about 1,000" in shop.run("wait", job).stdout  # 20 + 21 + ... + 49 = 1,035
        shop.run("results", job, "--out", tmp_path / "out")
        assert json.loads((tmp_path / "out/report.json").read_text())["tally"] == {"total": 1000}
        assert "Total amount" in (tmp_path / "out/report.html").read_text()

        paper.run("approve", again := submit())
        assert "would bring today's to 60" in shop.ended(again)["error"]
