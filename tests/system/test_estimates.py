"""Before it approves, a partner sees what a lead could infer of its columns."""

import json

import pytest

from tests.support.companies import Partnership, eventually
from tests.support.people import write_people
from tests.support.points import Point

COLUMNS = [f"private_{number}" for number in range(6)]
QUICK = {"epochs": 1}


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("estimates")
    tables = write_people(folder, columns=len(COLUMNS))
    tables[1].write_text(",".join(["id", *COLUMNS]) + "\n" + tables[1].read_text().partition("\n")[2])
    with Partnership(folder, tables, auto_approve=False) as pair:
        pair.table = tables[1]
        yield pair


def request(pair, **steps):
    job = pair.shop.submit(pair.job(**steps))
    pair.paper.until(job, lambda status: status["state"] == "awaiting_approval")
    return job


def estimate(pair, job):
    def made():
        (found,) = pair.paper.client.get("jobs", job, "terms")["estimates"]
        return found["state"] != "estimating" and found

    return eventually(made, "the estimate")


def status(company, job):
    return " ".join(company.run("status", job).stdout.split())


def approve(pair, job):
    pair.paper.prepare("approve", job)
    pair.shop.report(job)
    return pair.paper.report(job)


def test_the_estimate_foretells_the_report_and_counts_every_fit_of_that_lead(pair):
    shop, paper = pair.both
    first, second = request(pair, train=QUICK), request(pair, train=QUICK)
    expected = estimate(pair, first)["with_job"]
    worst, share = next(iter(expected["columns"].items()))
    shown = status(paper, first)
    assert "so far, it has had no numbers with this job, from 2 numbers a person" in shown
    assert f'{expected["mean"]:.0%} of the average column; most of all {share:.0%} of "{worst}"' in shown
    assert "lower bounds" in shown

    measured = approve(pair, first)["train"]["recoverable"]
    assert set(measured) == set(expected["columns"]) == set(COLUMNS)
    assert sum(measured.values()) / len(measured) == pytest.approx(expected["mean"], abs=0.05)
    assert "could infer" not in status(paper, first)

    again = estimate(pair, second)
    assert (again["so_far"], again["with_job"]["scores_per_person"]) == (expected, 4)
    assert again["with_job"]["mean"] > expected["mean"] + 0.1

    reusing = [request(pair, train=QUICK | {"warm_start": True}), request(pair, predict={"model": "offer"})]
    for job in reusing:
        assert estimate(pair, job)["with_job"] == expected
    assert "this job adds no numbers" in status(paper, reusing[0])

    plain = request(pair, train={"protection": "plain"})
    assert estimate(pair, plain)["with_job"]["mean"] > 0.95
    assert "can rebuild most columns even with its real labels" in status(paper, plain)

    jobs = [first, second, *reusing, plain]
    at_home = [paper.log(), *(paper.client.get("jobs", job, part) for job in jobs for part in ("logs", "trace"))]
    at_lead = [shop.log(), *(shop.client.get("jobs", job, part) for job in jobs for part in ("terms", "report"))]
    assert "private_" not in json.dumps([at_home, at_lead, paper.run("audit").stdout])
    for job in jobs[1:]:
        paper.prepare("reject", job)


def test_an_estimate_that_hangs_or_fails_holds_no_job_up(pair):
    paper, whole = pair.paper, pair.table.read_text()
    pair.table.write_text("".join(whole.splitlines(keepends=True)[:20]))
    job = request(pair, train=QUICK)
    assert estimate(pair, job)["state"] == "unavailable"
    assert "could not be estimated: It has only 19 rows" in status(paper, job)
    assert paper.status(job)["state"] == "awaiting_approval"
    paper.prepare("reject", job)

    pair.table.write_text(whole)
    with paper.hold(Point("estimate")) as hold:
        job = request(pair, train=QUICK)
        hold.worker()
        assert paper.client.get("jobs", job, "terms")["notes"]["estimate"] == [
            'what shop could infer of "people" is being estimated'
        ]
        approve(pair, job)
        eventually(lambda: not hold.workers(), "the estimate's worker to end")
