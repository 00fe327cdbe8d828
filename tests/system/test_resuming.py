"""Jobs of a split network that fail for a reason outside themselves, and go on from their checkpoint afterwards."""

import contextlib
import shutil
import subprocess

import pytest

from tests.conftest import go_without
from tests.support.companies import Partnership, eventually
from tests.support.people import write_people

STEPS = {"train": {"epochs": 60, "batch_size": 128, "protection": "plain"}, "predict": {}}


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    with Partnership(folder, write_people(folder), link={}, checkpoint_seconds=0.2) as pair:
        pair.tables = folder / "shop.csv", folder / "paper.csv"
        pair.undisturbed = pair.fingerprints(pair.shop.submit(pair.job(**STEPS)))
        yield pair


@pytest.fixture
def restart(pair):
    """Restarts the lead with other settings, until the test is over."""
    usual = pair.shop.home.settings.jobs.model_dump()

    def restart(**jobs):
        pair.shop.stop()
        pair.shop.configure(**jobs)
        pair.shop.start()

    yield restart
    restart(**usual)


def under_way(pair):
    """A job whose joint training has a checkpoint."""
    job = pair.shop.submit(pair.job(**STEPS))
    pair.paper.until(job, lambda status: status["step"] == "train" and status["progress"] > 0.15)
    return job


def first_epochs(company, job):
    return [line["message"].startswith("Epoch 1:") for line in company.client.get("jobs", job, "logs")].count(True)


def test_a_partner_that_stays_away_fails_the_job_at_the_deadline_and_resume_continues_it(pair, restart):
    restart(partner_deadline_seconds=10.0)
    job = under_way(pair)
    with pair.relay.cut():
        assert pair.shop.until(job, lambda status: "unreachable" in (status["waiting"] or ""))["state"] == "running"
        assert "paper was unreachable for longer than the deadline" in pair.shop.run("wait", job, status=1).stderr
    assert "could not reach paper" in pair.paper.ended(job)["error"]
    pair.paper.run("resume", job)
    eventually(lambda: pair.shop.status(job)["state"] != "failed")
    assert pair.fingerprints(job) == pair.undisturbed
    assert first_epochs(pair.shop, job) == 1


def test_retries_are_bounded(pair, restart):
    restart(retries=0)
    job = under_way(pair)
    pair.paper.workers()[0].kill()
    assert "interrupted once" in pair.shop.ended(job)["error"]
    pair.paper.ended(job)
    assert "was killed" in pair.paper.run("logs", job).stdout
    pair.shop.run("resume", job)
    eventually(lambda: pair.paper.status(job)["state"] != "failed")
    assert pair.fingerprints(job) == pair.undisturbed


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", disk], check=False).returncode:
        go_without("No small disk: mounting a tmpfs needs root.")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_fails_the_job_clearly_and_harms_no_earlier_checkpoint(pair, small_disk):
    """The disk holds both parties' whole homes, so their stores are short of room too."""
    with Partnership(small_disk, pair.tables, like=pair, checkpoint_seconds=0.2) as cramped:
        job = under_way(cramped)
        with (small_disk / "filler").open("wb", buffering=0) as filler:

            def failed():
                with contextlib.suppress(OSError):
                    filler.write(bytes(32 << 20))
                return cramped.shop.status(job)["state"] == "failed" or cramped.paper.status(job)["state"] == "failed"

            eventually(failed)
        errors = [company.ended(job)["error"] for company in cramped.both]
        assert any("is full" in error for error in errors)
        assert all("is full" in error or error.endswith("it could not store its files.") for error in errors)
        (small_disk / "filler").unlink()
        cramped.paper.run("resume", job)
        eventually(lambda: cramped.shop.status(job)["state"] != "failed")
        assert cramped.fingerprints(job) == pair.undisturbed
        assert first_epochs(cramped.shop, job) == 1


@pytest.fixture
def change_table(pair, tmp_path):
    kept = shutil.copy(pair.tables[1], tmp_path)
    yield lambda: write_people(tmp_path / "other", 1500)[1].replace(pair.tables[1])
    shutil.copy(kept, pair.tables[1])


def test_a_table_that_changes_during_training_is_noticed_and_not_mixed_in(pair, change_table):
    job = under_way(pair)
    change_table()
    pair.paper.workers()[0].kill()
    assert pair.fingerprints(job) == pair.undisturbed
    assert pair.shop.report(job)["train"]["recoveries"] == 1
    assert "changed while the job ran" in pair.paper.report(job)["warnings"][0]


def test_a_table_that_changes_between_two_attempts_to_match_fails_the_job(pair, change_table):
    job = pair.shop.submit(pair.job(match={}))
    (lead_worker,) = eventually(pair.shop.workers)
    lead_worker.suspend()
    pair.paper.until(job, lambda status: status["progress"] > 0)
    change_table()
    lead_worker.kill()
    assert "has changed since the job first read it" in pair.paper.ended(job)["error"]
    pair.shop.ended(job)
    pair.shop.run("resume", job)
    assert pair.shop.report(job)["match"]["matched"] == 1150
