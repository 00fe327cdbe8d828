"""The trace view of a split network, with a slow link and with a slow partner.

On a busy machine a worker also waits for a core, which the view rightly calls compute. So these tests ask only that
the delay that they cause is put down to the right side. `tests/link/test_stopwatch.py` checks the shares, in virtual
time.
"""

import pytest

from tests.support.companies import Partnership
from tests.support.requests import call

ROUND_TRIP, SLOW_FORWARD_PASS = 0.4, 0.12


@pytest.mark.parametrize("slow", ["network", "partner"])
def test_the_trace_view_blames_the_right_side(tmp_path, tables, slow):
    link = {"round_trip": ROUND_TRIP if slow == "network" else 0}
    with Partnership(tmp_path, tables, link=link, start=False) as pair:
        if slow == "partner":
            paper = pair.paper.home
            paper.save(paper.settings.model_copy(update={"modules": {"people": "tests.support.slow_module:Slow"}}))
        pair.start()
        for depth in {"pipeline": 0, "epochs": 1}, {"pipeline": 4, "epochs": 3}:
            job = pair.shop.submit(pair.job(train={"batch_size": 64, "protection": "plain"} | depth))
            delay = ROUND_TRIP / (depth["pipeline"] + 1) if slow == "network" else SLOW_FORWARD_PASS
            for company, blamed in zip(pair.both, (slow, "compute" if slow == "partner" else slow), strict=True):
                company.report(job)
                times = company.client.get("jobs", job, "trace")["step_time"]
                assert times[blamed] > times["steps"] * delay / 4, times
                slowest = max(("compute", "bus", "network", "partner"), key=times.get)
                assert f'data-slowest="{slowest}"' in call(company, f"/console/pages/jobs/{job}/trace")[1]
