"""Several matchers share one match, through Kafka and over S3, and outlive each other."""

import os
import re

import pytest

from ninefold_cli.client import NotFound
from tests.support.companies import PATIENT, Partnership, eventually
from tests.support.points import Point

IDS = 2000
SMALL_PARTS = """
from ninefold.jobs.match import reading, spill
from ninefold.psi import protocols

protocols.PROTOCOLS["ecdh"] = protocols.PROTOCOLS["ecdh"]._replace(part_ids=150)
reading.LOT_BYTES, spill.CHUNK_ROWS = 5000, 500
"""
OPTIONS = {"label": None, "worker_code": SMALL_PARTS}

# While the stage's own worker is held in its first part, a helper worker is started and takes the other parts.
IN_ITS_FIRST_PART = Point("match", "pair", messages=2)
HELPER_IN_A_LATER_PART = Point("match", messages=12, helper=True)


@pytest.fixture
def ids(tmp_path):
    """Two tables, which workers that have run SMALL_PARTS divide into 16 parts."""
    for name, first in ("shop", 0), ("paper", IDS // 2):
        rows = "".join(f"person-{number:020},{number}\n" for number in range(first, first + IDS))
        (tmp_path / f"{name}.csv").write_text(f"id,n\n{rows}")
    return tmp_path / "shop.csv", tmp_path / "paper.csv"


def matcher_of(company, worker):
    return next(role for role, process in company.processes.items() if process.pid == os.getpgid(worker.pid))


def paired(company, job):
    files = company.stored(lambda party: returning(party.storage.files(f"jobs/{job}")))
    return [path for path in files if re.search(r"/paired/\d+\.json", path)]


async def returning(value):
    return value


def logs(company, job):
    try:
        return "\n".join(line["message"] for line in company.client.get("jobs", job, "logs"))
    except NotFound:
        return ""


def assert_matched_and_tidy(pair, job):
    for company in pair.both:
        company.report(job)
    shop, paper = (company.table(job, "matched.parquet")["n"].to_pylist() for company in pair.both)
    right = shop == paper and sorted(shop) == list(range(IDS // 2, IDS))
    assert right
    for company in pair.both:
        assert "Traceback" not in company.log()
        eventually(lambda c=company: not c.leftovers(), lambda c=company: f"nothing but results: {c.leftovers()}")


def tried(company):
    (data_set,) = company.json("data", "list")
    return sum(data_set["ids_tried"].values())


def test_killed_matchers_cost_only_their_current_tasks(tmp_path, ids, servers, bucket):
    timeouts = PATIENT.model_copy(update={"worker_seconds": 11})  # No shorter, since a false alarm would be an attempt.
    with Partnership(
        tmp_path, ids, servers=servers, start=False, timeouts=timeouts, match_workers=1, **OPTIONS
    ) as pair:
        for company in pair.both:
            company.roles.append(("matcher", 1))
        shop, paper = pair.both
        shop.home.save(shop.home.settings.model_copy(update={"storage": f"{bucket}/shop"}))
        pair.start()

        with paper.hold(IN_ITS_FIRST_PART), paper.hold(HELPER_IN_A_LATER_PART) as hold:
            job = shop.submit(pair.job(match={"protocol": "ecdh"}))
            victim = matcher_of(paper, hold.worker())
            assert paired(paper, job)
            paper.stop(victim)
        paper.start(victim, wait=False)
        eventually(lambda: "A task starts again" in logs(paper, job))
        assert_matched_and_tidy(pair, job)
        assert "Attempt" not in logs(shop, job)
        first = tried(paper)
        assert IDS <= first <= IDS * 17 // 16  # of 16 parts, one may have crossed twice

        with shop.hold(IN_ITS_FIRST_PART) as hold:
            job = shop.submit(pair.job(match={"protocol": "ecdh"}))
            eventually(lambda: len(paired(paper, job)) > 4)
            shop.stop(matcher_of(shop, hold.worker()))
        assert_matched_and_tidy(pair, job)
        assert "Attempt 1 was interrupted" in logs(shop, job)
        assert IDS <= tried(paper) - first <= IDS * 18 // 16
        assert not shop.files()
        stored = shop.stored(lambda party: returning(party.storage.files("jobs")))
        assert [path.rpartition("/")[2] for path in stored] == ["matched.parquet"] * 2


def test_one_party_uses_several_cores_and_replaces_a_killed_worker(tmp_path, ids):
    joined = "A worker has joined, which makes 2."
    with Partnership(tmp_path, ids, match_workers=2, **OPTIONS) as pair:
        with pair.shop.hold(IN_ITS_FIRST_PART):
            with pair.shop.hold(HELPER_IN_A_LATER_PART) as hold:
                job = pair.shop.submit(pair.job(match={"protocol": "ecdh"}))
                helper = hold.worker()
                assert paired(pair.shop, job)
                helper.kill()
            eventually(lambda: logs(pair.shop, job).count(joined) > 1)
        assert_matched_and_tidy(pair, job)
        assert logs(pair.shop, job).count(joined) == 2
        assert "Attempt" not in logs(pair.shop, job)
        assert IDS <= tried(pair.paper) <= IDS * 17 // 16
