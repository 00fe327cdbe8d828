"""What was stored under `noise`, and under the `encrypted` that trained step by step, still works.

The folder `levels` is never edited. The code of commit 0a065fd made it as `freeze` does, and gave the scores in its
`jobs.json`, which are in the order of `shop.csv`. For its size, it lacks the jobs' spans. It holds:

- the models "stepwise" (`encrypted`), "noisy" (`noise`) and "narrow" (`plain`, with `bottom = [8, 1]`), each with its
  predictions, and "online", learned from a file under `noise`;
- two failed jobs with checkpoints: "stepwise", under `encrypted`, and "online", of a file under `plain`;
- the data set "people" at both parties, and the same table as "guarded" at the paper, with the rule `protection=noise`.

The tests share one pair, and none needs another.
"""

import csv
import json
from pathlib import Path

import pytest

from tests.formats.thaw import approved, latest_half, resumed, served, thawed, times_logged
from tests.support.requests import call

pytestmark = pytest.mark.slow

FROZEN = Path(__file__).parent / "levels"
JOBS = json.loads((FROZEN / "jobs.json").read_text())
PEOPLE = [row["id"] for row in csv.DictReader((FROZEN / "shop.csv").read_text().splitlines())]
WIDTHS = {"embedding": 2, "bottom": [4], "top": []}
DEMANDS_DP = 'ask for at least the protection "dp"'


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    with thawed(FROZEN, tmp_path_factory.mktemp("levels")) as pair:
        yield pair


def job_of(name, papers_data, **steps):
    return {"name": name, "parties": {"shop": {"data": "people"}, "paper": {"data": papers_data}}, **steps}


def rows_with(scores):
    rows = zip(PEOPLE, scores, JOBS["joint"], strict=True)
    return [{"id": one, "score": pytest.approx(score, abs=1e-3), "joint": joint} for one, score, joint in rows]


@pytest.mark.parametrize("model", JOBS["models"])
def test_the_reports_of_a_stored_model_open(pair, model):
    for company, report in zip(pair, JOBS["models"][model]["reports"], strict=True):
        assert report.items() <= company.report(report["job"]).items()
        status, page = call(company, f"/v1/jobs/{report['job']}/report.html")
        assert (status, "Match funnel" in page) == (200, True)


@pytest.mark.parametrize("model", JOBS["models"])
def test_a_stored_model_serves_and_predicts_the_same_scores(pair, model):
    (shop, paper), expected = pair, rows_with(JOBS["models"][model]["scores"])
    assert served(shop, model, PEOPLE) == expected  # from the rows that were stored with it

    data = "people"
    if model == "stepwise":
        sharing = "--share-with", "shop", "--auto-approve", "--rule", "protection=encrypted"
        paper.prepare("data", "add", data := "strict", FROZEN / "paper.csv", "--id", "id", *sharing)
    job = approved(shop, paper, job_of("again", data, predict={"model": model}))
    assert shop.table(job, "scores.parquet").to_pylist() == expected
    assert served(shop, model, PEOPLE) == expected


def test_a_stored_rule_of_noise_demands_dp_which_neither_a_plain_job_nor_a_noise_model_has(pair):
    shop, paper = pair
    (guarded,) = (one for one in json.loads(paper.prepare("data", "list", "--json")) if one["name"] == "guarded")
    assert guarded["shared_with"]["shop"]["rules"]["protection"] == "dp"

    plain = shop.ended(shop.submit(job_of("bare", "guarded", train={"protection": "plain"})))
    assert (plain["state"], DEMANDS_DP in plain["error"]) == ("rejected", True), plain
    noisy = shop.ended(shop.submit(job_of("again", "guarded", predict={"model": "noisy"})))
    assert noisy["state"] in ("rejected", "failed") and DEMANDS_DP in noisy["error"], noisy


def test_a_default_job_passes_that_rule_and_starts_warm_from_a_noise_model(pair):
    shop, paper = pair
    job = approved(shop, paper, job_of("noisy", "guarded", train=WIDTHS | {"epochs": 2, "warm_start": True}))
    assert shop.report(job)["train"]["protection"] == "encrypted"
    assert times_logged(shop, job, "Starting from the last version.") == 1


def test_a_failed_stepwise_job_trains_again_in_one_pass(pair):
    (shop, paper), job = pair, JOBS["failed"]["stepwise"]["job"]
    assert times_logged(shop, job, "Epoch 1:") == 1
    assert resumed(shop, paper, job)["train"]["protection"] == "encrypted"
    assert times_logged(shop, job, "Epoch 1:") == 2
    assert latest_half(shop, "failed-stepwise").one_pass


def test_a_failed_plain_online_job_goes_on_from_its_checkpoint(pair):
    """A new start would draw other first weights at the paper, and so give other scores."""
    (shop, paper), failed = pair, JOBS["failed"]["online"]
    assert resumed(shop, paper, failed["job"])["train"]["protection"] == "plain"
    assert shop.table(failed["job"], "scores.parquet").to_pylist() == rows_with(failed["scores"])
