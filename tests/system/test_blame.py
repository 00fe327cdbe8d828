"""The trace view of a split network, with a slow link and with a slow partner.

These run last of all: beside the tests of many parties a worker waits for a core, which the view rightly calls compute.
"""

import os

import pytest

from tests.support.companies import Partnership
from tests.support.requests import call


@pytest.mark.parametrize("slow", ["network", "partner"])
def test_the_trace_view_blames_the_right_side(tmp_path, tables, pytestconfig, monkeypatch, slow):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(pytestconfig.rootpath), os.environ.get("PYTHONPATH", "")]))
    with Partnership(tmp_path, tables, link={"round_trip": 0.5 if slow == "network" else 0}, start=False) as pair:
        if slow == "partner":
            paper = pair.paper.home
            paper.save(paper.settings.model_copy(update={"modules": {"people": "tests.support.slow_module:Slow"}}))
        pair.start()
        for depth in {"pipeline": 0, "epochs": 1}, {"pipeline": 4, "epochs": 3}:
            job = pair.shop.submit(pair.job(train={"batch_size": 64, "protection": "plain"} | depth))
            for company, blamed in zip(pair.both, (slow, "compute" if slow == "partner" else slow), strict=True):
                company.report(job)
                assert f'data-slowest="{blamed}"' in call(company, f"/console/pages/jobs/{job}/trace")[1]
                times = company.client.get("jobs", job, "trace")["step_time"]
                assert times[blamed] > 0.6 * sum(times[part] for part in ("compute", "bus", "network", "partner")), (
                    times
                )
