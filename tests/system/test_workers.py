"""`workers` as real processes: over two trainers at the lead, and within one at the partner."""

import psutil

from tests.support.companies import NARROW, Partnership, eventually
from tests.support.faults import FORWARDS, phase_of
from tests.support.people import write_people

JOB = {"train": {"workers": 2, "epochs": 8, "batch_size": 256}, "predict": {}}


def further_worker(company):
    return next((worker for worker in company.workers() if "helper" in worker.cmdline()), None)


def test_workers_spread_over_trainers_and_a_killed_one_changes_nothing(tmp_path, servers):
    tables = write_people(tmp_path, 6000)
    with Partnership(tmp_path, tables, link=NARROW, servers=servers, start=False, checkpoint_seconds=0.5) as pair:
        shop, paper = pair.both
        shop.roles.append(("trainer", 1))
        paper.configure(worker_host="127.0.0.2", train_workers=2)
        pair.start()
        expected = pair.fingerprints(shop.submit(pair.job(**JOB)))

        job = shop.submit(pair.job(**JOB))
        paper.until(job, lambda status: phase_of(shop.status(job), status) == FORWARDS)  # after the layer's checkpoint
        assert len({worker.ppid() for worker in shop.workers()}) == 2
        victim = further_worker(paper)
        assert {one.laddr.ip for one in victim.net_connections() if one.status == psutil.CONN_LISTEN} == {"127.0.0.2"}
        victim.kill()
        assert pair.fingerprints(job) == expected
        report = shop.report(job)["train"]
        assert (report["protection"], report["workers"], report["recoveries"]) == ("encrypted", 2, 1)
        for company in pair.both:
            assert "Traceback" not in company.log()
            eventually(lambda c=company: not c.leftovers(), lambda c=company: f"nothing but results: {c.leftovers()}")

        refused = shop.ended(shop.submit(pair.job(train={"workers": 3})))
        assert "allows a job at most 2 `workers`" in refused["error"]
