"""What each release stored still opens. The numbered folders are never edited."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import pytest

from tests.formats.freeze import FOLDER, databases, replace_in
from tests.support.companies import Company, eventually
from tests.support.requests import call

VERSIONS = sorted(path for path in Path(__file__).parent.iterdir() if path.name.isdigit())


def thaw(company, stored, tables):
    listen = company.listen
    shutil.copytree(stored / "storage", company.home.storage_folder)
    shutil.copy(stored / "party.toml", company.home.settings_file)
    for key in stored.glob("keys/*"):
        shutil.copy(key, company.home.path / "keys")
    del company.home.settings
    company.home.save(company.home.settings.model_copy(update={"listen": listen}))
    for name, path in databases(company.home).items():
        path.parent.mkdir(exist_ok=True)
        with contextlib.closing(sqlite3.connect(path)) as database:
            database.executescript((stored / name).read_text())
            replace_in(database, FOLDER, str(tables))


@pytest.mark.slow
@pytest.mark.parametrize("version", VERSIONS, ids=lambda path: path.name)
def test_stored_parties_show_their_results_predict_and_resume(tmp_path, version):
    jobs = json.loads((version / "jobs.json").read_text())
    with Company(tmp_path, "shop") as shop, Company(tmp_path, "paper") as paper:
        for company in shop, paper:
            thaw(company, version / company.name, version)
        for company, other in (shop, paper), (paper, shop):
            company.prepare("partner", "add", version / other.name / "card.json")
            company.stored(lambda party, other=other: party.partners.put(other.name, other.home.card()))  # new keys
            company.start()
        paper.prepare("keys", "rotate")  # which encrypts files from before that. The shop reads its own as they are.

        for company, report in zip((shop, paper), jobs["reports"], strict=True):
            assert report.items() <= company.report(report["job"]).items()
            assert company.table(report["job"], "matched.parquet").num_rows == report["match"]["matched"]

        parties = {name: {"data": "people"} for name in ("shop", "paper")}
        again = shop.submit({"name": "again", "parties": parties, "predict": {"model": "offer"}})
        shop.report(again)
        then, now = (shop.table(job, "scores.parquet").to_pydict() for job in (jobs["reports"][0]["job"], again))
        assert now == then | {"score": pytest.approx(then["score"], abs=1e-3)}

        assert "Match funnel" in call(shop, f"/v1/jobs/{jobs['reports'][0]['job']}/report.html")[1]
        shop.run("resume", jobs["failed"])
        eventually(lambda: paper.status(jobs["failed"])["state"] != "failed")
        assert shop.report(jobs["failed"])["train"]["epochs"] == 150
        lines = [line["message"] for line in shop.client.get("jobs", jobs["failed"], "logs")]
        assert sum(line.startswith("Epoch 1:") for line in lines) == 1

        forgotten = json.loads(shop.prepare("forget", *then["id"], "--json"))
        assert [model["name"] for model in forgotten["models"]] == ["later", "offer"]
        assert shop.table(jobs["reports"][0]["job"], "scores.parquet")["id"].null_count == len(then["id"])
        assert json.loads(shop.prepare("audit", "--json"))["entries"][-1]["what"] == "forgot"
