"""Several matchers share one match, through Kafka and over S3, and outlive each other."""

import re
import signal

import psutil
import pytest

from ninefold_cli.client import NotFound
from tests.support.companies import Partnership, eventually

IDS = 20_000
SMALL_PARTS = """
import sys
if "helper" in sys.orig_argv or "task" in sys.orig_argv:
    from ninefold.psi import protocols
    from ninefold_matcher import reading, spill
    protocols.PROTOCOLS["ecdh"] = protocols.PROTOCOLS["ecdh"]._replace(part_ids=1500)
    reading.LOT_BYTES, spill.CHUNK_ROWS = 50_000, 5000
"""


@pytest.fixture
def ids(tmp_path, monkeypatch):
    """Two tables, and workers that divide even these into many parts."""
    (tmp_path / "sitecustomize.py").write_text(SMALL_PARTS)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    for name, first in ("shop", 0), ("paper", IDS // 2):
        rows = "".join(f"person-{number:020},{number}\n" for number in range(first, first + IDS))
        (tmp_path / f"{name}.csv").write_text(f"id,n\n{rows}")
    return tmp_path / "shop.csv", tmp_path / "paper.csv"


def busy_hand(company):
    helpers = company.stored(lambda party: party.helpers.all()).values()
    return next((helper for helper in helpers if helper.given > helper.finished and not helper.ended), None)


def matcher_of(company, row):
    pid = company.stored(lambda party: party.heartbeats.get(row.worker.partition("/")[0])).pid
    return next(role for role, process in company.processes.items() if process.pid == pid)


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
    with Partnership(tmp_path, ids, servers=servers, label=None, start=False, match_workers=1) as pair:
        for company in pair.both:
            company.roles.append(("matcher", 1))
        shop, paper = pair.both
        shop.home.save(shop.home.settings.model_copy(update={"storage": f"{bucket}/shop"}))
        pair.start()
        job = shop.submit(pair.job(match={"protocol": "ecdh"}))

        eventually(lambda: paired(paper, job))
        victim = matcher_of(paper, eventually(lambda: busy_hand(paper)))
        paper.stop(victim)
        paper.start(victim, wait=False)
        eventually(lambda: "A task starts again" in logs(paper, job))
        assert_matched_and_tidy(pair, job)
        assert "Attempt" not in logs(shop, job)
        first = tried(paper)
        assert IDS <= first <= IDS * 17 // 16  # of 16 parts, one may have crossed twice

        job = shop.submit(pair.job(match={"protocol": "ecdh"}))
        eventually(lambda: len(paired(paper, job)) > 4)
        (directing,) = shop.stored(lambda party: party.tasks.all()).values()
        shop.stop(matcher_of(shop, directing))
        assert_matched_and_tidy(pair, job)
        assert "Attempt 1 was interrupted" in logs(shop, job)
        assert IDS <= tried(paper) - first <= IDS * 18 // 16
        assert not shop.files()
        stored = shop.stored(lambda party: returning(party.storage.files("jobs")))
        assert [path.rpartition("/")[2] for path in stored] == ["matched.parquet"] * 2


def test_one_party_uses_several_cores_and_replaces_a_killed_worker(tmp_path, ids):
    with Partnership(tmp_path, ids, label=None, match_workers=2) as pair:
        job = pair.shop.submit(pair.job(match={"protocol": "ecdh"}))
        eventually(lambda: paired(pair.shop, job) and busy_hand(pair.shop))
        (helper,) = (worker for worker in pair.shop.workers() if "helper" in psutil.Process(worker.pid).cmdline())
        helper.send_signal(signal.SIGKILL)
        assert_matched_and_tidy(pair, job)
        assert logs(pair.shop, job).count("A worker has joined, which makes 2.") == 2
        assert "Attempt" not in logs(pair.shop, job)
        assert IDS <= tried(pair.paper) <= IDS * 17 // 16
