"""A lead and two partners that know only the lead."""

import contextlib

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import ninefold
from tests.support.companies import Company
from tests.support.serving import alike, first_answer
from tests.support.summaries import NO_DRIFT

PEOPLE = 3000


@pytest.fixture
def trio(tmp_path_factory):
    """The label depends on a column of each, and each lacks a different tenth of the people."""
    folder, random = tmp_path_factory.mktemp("trio"), np.random.default_rng(0)
    columns, numbers = random.normal(size=(3, PEOPLE)).round(3), np.arange(PEOPLE)
    label = (columns.sum(axis=0) + 0.3 * random.logistic(size=PEOPLE) > 0).astype(int)
    with contextlib.ExitStack() as stack:
        companies = shop, *partners = [
            stack.enter_context(Company(folder, name)) for name in ("shop", "paper", "telco")
        ]
        for place, company in enumerate(companies):
            table = pa.table({"id": numbers, "x": columns[place]} | ({"y": label} if company is shop else {}))
            pyarrow.csv.write_csv(table.filter(numbers % 10 != place), company.folder / "people.csv")
            for other in partners if company is shop else [shop]:
                company.trust(other)
            register(
                company,
                *(["--set", "label=y", "--share-with", "paper"] if company is shop else ["--share-with", "shop"]),
            )
            company.start(wait=False)
        for company in companies:
            company.wait_until_ready()
        yield companies


def register(company, *options):
    automatic = ["--auto-approve"] * (company.name != "telco")
    company.prepare("data", "add", "people", company.folder / "people.csv", "--id", "id", *options, *automatic)


def submit(trio, submitter, **steps):
    job = submitter.submit({"name": "offer", "parties": {company.name: {"data": "people"} for company in trio}} | steps)
    trio[2].until(job, lambda status: status["state"] == "awaiting_approval")
    return job


def test_three_parties_match_train_and_predict(trio):
    shop, paper, telco = trio
    job = submit(trio, paper, train={"epochs": 8}, predict={"live": True})
    assert "shop learns which of its IDs each partner has" in telco.run("status", job).stdout
    telco.prepare("approve", job)
    assert "a partner has named further partners" in shop.status(job)["waiting"]
    shop.prepare("approve", job)

    reports = [company.report(job) for company in trio]
    matched = [company.table(job, "matched.parquet")["id"].to_pylist() for company in trio]
    assert matched[0] == matched[1] == matched[2]
    assert sorted(map(int, matched[0])) == [number for number in range(PEOPLE) if number % 10 > 2]
    assert reports[0]["train"]["metrics"]["auc"] > 0.95 > 0.85 > reports[0]["train"]["alone"]["auc"]
    assert [report["train"]["protection"] for report in reports] == ["encrypted"] * 3
    assert [report["train"]["scores_per_person"] for report in reports[1:]] == [1, 1]  # since each has one column
    assert reports[0]["predict"] == {"rows": 2700, "joint": 2100, "lookups": {"paper": 2700, "telco": 2700}} | NO_DRIFT
    assert [[model["version"] for model in company.client.get("models")] for company in trio] == [[1]] * 3
    assert not any(model["promoted"] for company in trio for model in company.client.get("models"))  # It is paper's.

    shop.prepare("models", "promote", "offer", 1)
    expected, client = shop.table(job, "scores.parquet").to_pylist()[:20], ninefold.Client(shop.home.path)
    rows = [
        *({"id": row["id"]} for row in expected),
        {"id": 10, "x": 0},
    ]  # Both partners have 10, and the shop has not.
    *known, applicant = first_answer(lambda: client.predict("offer", rows, deadline_ms=4000))["rows"]
    assert known == alike(expected) and applicant["joint"]


def test_one_partners_refusal_ends_the_job_for_all_and_they_hear_whose_it_was(trio):
    job = submit(trio, trio[0], match={})
    trio[2].prepare("reject", job)
    for company in trio:
        status = company.ended(job)
        assert (status["state"], "telco" in status["error"]) == ("rejected", True)


def test_a_cap_holds_across_jobs_and_registrations_until_its_owner_raises_it(trio):
    shop, paper, telco = trio
    before = paper.json("data", "list")[0]["ids_tried"].get("shop", 0)
    register(paper, "--share-with", "shop", "--set", f"max_ids_total={before + 2699}")
    job = submit(trio, shop, match={})
    telco.prepare("approve", job)
    assert f'would try 2,700 IDs against "people", having tried {before:,} in all' in paper.ended(job)["error"]
    assert "shop would try more IDs in all than its cap allows" in shop.ended(job)["error"]
    assert "first failed at paper" in telco.ended(job)["error"]

    register(paper, "--share-with", "shop", "--set", f"max_ids_total={before + 2700}", "--loosen")
    paper.prepare("resume", job)
    assert paper.report(job)["match"]["matched"] == 2100
    assert f"shop {before + 2700:,} of {before + 2700:,}" in paper.run("data", "list").stdout
