"""The path of two real companies, one command at a time."""

import csv
import json
import re
import urllib.error
import urllib.request

import pyarrow.parquet as pq
import pytest

from ninefold_cli.local import free_ports
from tests.support.companies import Company, Partnership, eventually
from tests.support.people import write_people
from tests.support.summaries import NO_DRIFT

QUICK = {"epochs": 2}


@pytest.fixture
def pair(tmp_path_factory, tables):
    with Partnership(tmp_path_factory.mktemp("pair"), tables, auto_approve=False) as pair:
        yield pair


def approved(pair, job):
    job_id = pair.shop.submit(job)
    pair.paper.prepare("approve", job_id)
    return job_id


def ids_in(path):
    with path.open() as file:
        return [row["id"] for row in csv.DictReader(file)]


def test_a_job_is_approved_then_matches_trains_and_predicts(pair, tables, tmp_path):
    shop, paper = pair.both
    job = shop.run("submit", shop.job_file(pair.job("first", train={}, predict={}))).stdout.strip()
    assert re.fullmatch("[0-9a-f]{16}", job)

    paper.until(job, lambda status: status["waiting"] == "waiting for your approval")
    assert paper.json("status", job)["state"] == "awaiting_approval"
    terms = [re.search("^terms .*", company.run("status", job).stdout, re.M)[0] for company in pair.both]
    assert terms[0] == terms[1]
    paper.run("approve", job)
    assert "with paper" in shop.run("wait", job).stdout
    assert paper.json("wait", job) == shop.json("status", job)
    assert shop.json("status", job).items() >= {"job": job, "state": "succeeded", "progress": 1, "error": None}.items()

    for company in pair.both:
        company.run("results", job, "--out", tmp_path / company.name)
    matched = [pq.read_table(tmp_path / name / "matched.parquet") for name in ("shop", "paper")]
    shared = set(ids_in(tables[0])) & set(ids_in(tables[1]))
    assert matched[0]["id"] == matched[1]["id"]
    assert sorted(matched[0]["id"].to_pylist()) == sorted(shared)
    assert matched[1].column_names == ["id", "p0", "p1"]

    scores = pq.read_table(tmp_path / "shop/scores.parquet").to_pydict()
    assert scores["id"] == ids_in(tables[0])
    assert scores["joint"] == [person in shared for person in scores["id"]]
    assert all(0 < score < 1 for score in scores["score"])
    assert sorted(path.name for path in (tmp_path / "paper").iterdir()) == [
        "matched.parquet",
        "report.html",
        "report.json",
    ]

    ours, theirs = (json.loads((tmp_path / name / "report.json").read_text()) for name in ("shop", "paper"))
    assert ours["train"]["metrics"]["auc"] > ours["train"]["alone"]["auc"] + 0.1
    assert ours["train"]["recoveries"] == 0
    assert ours["predict"] == {"rows": 1800, "joint": 1600} | NO_DRIFT
    assert ours["match"].items() >= {"rows": 1800, "matched": 1600, "protocol": "vole"}.items()
    assert theirs["train"].items() >= {"protection": "encrypted", "epochs": 1, "holdout_rows": None}.items()
    assert "auc" not in json.dumps(theirs)
    assert ours["train"]["weights_sha256"] != theirs["train"]["weights_sha256"]

    for company in pair.both:
        assert "Succeeded" in company.run("logs", job).stdout
        assert "person-" not in company.log() + company.run("logs", job).stdout

    def kept(company):
        names = (re.fullmatch(f"jobs/{job}/((work|checkpoints)/.*)", file) for file in company.files())
        return [re.sub("[0-9a-f]{32}", "TABLE", name[1]) for name in names if name]

    served = [["checkpoints/masked/TABLE/0", "work/1/match.parquet"], ["work/1/match.parquet"]]
    eventually(lambda: list(map(kept, pair.both)) == served, lambda: list(map(kept, pair.both)))


def test_versions_are_numbered_promoted_and_used_alike_at_both_parties(pair, tmp_path):
    shop, paper = pair.both
    name = "weekly / <b>offer</b>"
    trained = [approved(pair, pair.job(name, train=QUICK | {"seed": 1}, predict={}))]
    shop.report(trained[0])
    trained.append(approved(pair, pair.job(name, train=QUICK | {"seed": 2}, predict={})))
    first, second = (pair.fingerprints(job)[1] for job in trained)

    def listed(company):
        return [(row["version"], row["promoted"]) for row in company.client.get("models") if row["name"] == name]

    def scores():
        job = approved(pair, pair.job("scoring", predict={"model": name}))
        return shop.report(job)["model"]["version"], shop.table(job, "scores.parquet").to_pydict()

    assert first != second
    assert listed(shop) == listed(paper) == [(1, True), (2, False)]
    assert scores() == (1, first)
    shop.run("models", "promote", name, 2)
    eventually(lambda: listed(paper) == [(1, False), (2, True)])
    assert scores() == (2, second)
    assert "no version 3" in shop.run("models", "promote", name, 3, status=2).stderr
    assert "leads no model" in paper.run("models", "promote", name, 1, status=2).stderr
    shop.run("models", "rollback", name)
    assert listed(shop) == [(1, True), (2, False)]
    assert name in shop.run("models").stdout


def test_other_data_sets_are_matched_and_scored(pair, tmp_path):
    prospects, _ = write_people(tmp_path, rows=300)
    pair.shop.prepare("data", "add", "prospects", prospects, "--id", "id")
    job = approved(pair, pair.job(train=QUICK, predict={"data": {"shop": "prospects"}}))
    assert pair.shop.report(job)["predict"]["joint"] == 270
    assert pair.shop.table(job, "scores.parquet")["id"].to_pylist() == ids_in(prospects)


def test_a_partner_may_submit_a_job_that_the_other_leads(pair):
    job = pair.paper.submit(pair.job(match={}))
    pair.shop.prepare("approve", job)
    assert [company.report(job)["match"]["matched"] for company in pair.both] == [1600, 1600]


def test_a_job_that_is_not_approved_gets_nothing(pair):
    shop, paper = pair.both
    job = shop.submit(pair.job(match={}))
    # The submitter looks at its own header while it waits, which is time enough for anything else to have begun.
    eventually(lambda: shop.stored(lambda party: party.store.get("jobs", job)).count(b'"checked":true'))
    assert shop.status(job)["waiting"] == "waiting for paper to approve"
    assert "no results yet" in shop.run("results", job, "--out", shop.folder / "none", status=1).stderr
    assert "already approved" in shop.run("reject", job, status=2).stderr
    paper.run("reject", job)
    assert "paper rejected" in shop.run("wait", job, status=1).stderr
    assert "cannot be approved" in paper.run("approve", job, status=2).stderr
    assert not [file for company in pair.both for file in company.files() if job in file]
    assert [line["service"] for line in paper.client.get("jobs", job, "logs")] == ["coordinator"] * 2


def test_a_data_set_that_is_not_shared_looks_like_one_that_does_not_exist(pair, tables):
    pair.paper.prepare("data", "add", "secret", tables[1], "--id", "id")
    errors = []
    for name in ("secret", "absent", str(tables[1])):
        job = pair.job(match={})
        job["parties"]["paper"]["data"] = name
        job_id = pair.shop.submit(job)
        ends = [company.ended(job_id) for company in pair.both]
        assert [end["state"] for end in ends] == ["rejected", "rejected"]
        assert not [file for file in pair.paper.files() if job_id in file]
        errors.append(ends[0]["error"].replace(name, "NAME"))
    assert set(errors) == {'paper refused the job automatically: no data set named "NAME" is shared with shop.'}


@pytest.mark.parametrize("name", ["stranger", "shop"])
def test_an_unknown_certificate_gets_nothing_even_under_a_partners_name(pair, tables, tmp_path, name):
    with Company(tmp_path, name) as stranger:
        stranger.trust(pair.paper)
        stranger.prepare("data", "add", "people", tables[0], "--id", "id")
        stranger.start()
        parties = {name: {"data": "people"}, "paper": {"data": "people"}}
        job = stranger.submit({"name": "probe", "parties": parties, "match": {}})
        status = stranger.until(job, lambda status: "unreachable" in (status["waiting"] or ""))
    assert status["state"] == "awaiting_approval"
    assert "card" in status["waiting"]
    assert pair.paper.status(job) == {"state": None}


@pytest.mark.parametrize("who", ["shop", "paper"])
def test_either_party_can_cancel_a_running_job(pair, who):
    job = approved(pair, pair.job(train={"epochs": 100_000}))
    pair.shop.until(job, lambda status: status["step"] == "train" and status["progress"] > 0)
    getattr(pair, who).run("cancel", job)
    for company in pair.both:
        assert company.ended(job).items() >= {"state": "cancelled", "error": f"{who} cancelled the job."}.items()
        eventually(lambda c=company: not c.workers() and not [file for file in c.files() if job in file])


def test_the_api_needs_its_token_and_repeats_no_job(tables, tmp_path):
    with Company(tmp_path, "shop") as shop:
        address = f"127.0.0.1:{free_ports(1)[0]}"
        shop.home.save(shop.home.settings.model_copy(update={"api": address}))
        shop.prepare("data", "add", "people", tables[0], "--set", "label=y")
        shop.start()
        token = shop.run("token").stdout.strip()
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

        def call(path, body=None, token=token, **headers):
            request = urllib.request.Request(f"http://{address}{path}", body, headers)
            request.add_header("Authorization", f"Bearer {token}")
            try:
                with opener.open(request) as response:
                    return response.status, json.load(response)
            except urllib.error.HTTPError as refusal:
                with refusal:
                    return refusal.code, json.load(refusal)

        schema = call("/openapi.json")[1]
        for path, methods in schema["paths"].items():
            for method in methods:
                for wrong in ("", "guess", token[:-1], "é"):
                    code = call(re.sub("{.*?}", "x", path), b"{}" if method == "post" else None, wrong)[0]
                    assert code == (200 if path == "/healthz" else 401)
        assert call("/openapi.json", token="")[0] == 401

        job = json.dumps({"name": "alone", "parties": {"shop": {"data": "people"}}, "train": QUICK}).encode()
        first, again = (call("/v1/jobs", job, **{"Idempotency-Key": "once"}) for _ in range(2))
        assert first[0] == 201
        for before, after in (b'"alone"', b'"other"'), (b'"people"', b'"people", "ignore": ["s0"]'):
            code, answer = call("/v1/jobs", job.replace(before, after), **{"Idempotency-Key": "once"})
            assert (code, first[1]["job"] in answer["error"]) == (409, True)
        assert [status["job"] for status in call("/v1/jobs")[1]] == [first[1]["job"]] == [again[1]["job"]]
        assert shop.report(first[1]["job"])["model"] == {"name": "alone", "version": 1}
        assert call("/v1/jobs/nothing")[0] == 404
        assert call(f"/v1/jobs/{first[1]['job']}/results/..%2F..%2Fparty.toml")[0] == 404
        assert call("/v1/jobs", b"[" * 600_000)[0] == 413
        for body, cause in ((b"{", "not valid JSON"), (b"[]", "table"), (job.replace(b"epochs", b"epoch"), "`epochs`")):
            code, answer = call("/v1/jobs", body)
            assert (code, cause in answer["error"]) == (400, True)
