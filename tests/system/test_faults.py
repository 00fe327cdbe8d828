"""Each kind of fault, once, over all phases of a default job. It must end with undisturbed weights and scores.

`test_resuming` interrupts the split network.
"""

import random

from tests.support.companies import HASTY, Partnership, eventually
from tests.support.faults import PHASES, cluster_faults, disturb, embedded_faults

OPTIONS = {"link": {}, "timeouts": HASTY, "checkpoint_seconds": 0.0}


def survive(pair, faults):
    def note(fault, phase, noticed):
        print(fault.kind, "during", phase, "noticed after", noticed)
        struck.add(phase)

    struck = set()
    reports = disturb(pair, faults, random.Random(0), note)
    assert struck == set(PHASES)
    assert {report["train"]["protection"] for report in reports} == {"encrypted"}
    assert sum(report["train"]["recoveries"] for report in reports) >= 4
    for company in pair.both:
        assert "Traceback" not in company.log()
        eventually(lambda c=company: not c.leftovers(), lambda c=company: f"nothing but results: {c.leftovers()}")


def test_a_cluster_survives_each_fault(tmp_path, tables, servers):
    """The lead has two of each service, and so shows a takeover. The partner has one, and so shows a restart.

    Each service meets one signal at the lead and the other at the partner. `loadtests.chaos` has every combination.
    """
    with Partnership(tmp_path, tables, servers=servers, start=False, **OPTIONS) as pair:
        pair.shop.replicate()
        pair.start()
        survive(pair, cluster_faults(pair, *servers, at_both_parties=False))


def test_embedded_parties_survive_each_fault(tmp_path, tables):
    with Partnership(tmp_path, tables, **OPTIONS) as pair:
        survive(pair, embedded_faults(pair))
