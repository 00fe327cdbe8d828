"""Three or more parties."""

import asyncio

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ninefold.errors import InputError
from ninefold.jobs.approval import describe_terms
from ninefold.jobs.match import attribution
from ninefold.v1.psi_pb2 import SharedSlots, TimedRows
from tests.jobs.match.test_out_of_core import party, small
from tests.psi.talk import parse

numbers = st.integers(0, 9)
distinct = st.lists(numbers, unique=True, min_size=5)


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=12, database=None)
@given(st.lists(numbers, max_size=14), st.lists(distinct, min_size=2, max_size=3))
def test_the_matched_rows_are_those_that_every_party_has(job, ours, others):
    run = job(party(ours), party(others[0]), more=[party(one) for one in others[1:]], match={})
    run.helpers["agency"] = 1
    with small(rows=5, ids=3):
        asyncio.run(run.match())
    lead, *partners = (run.matched(name).to_pydict() for name in run.terms.parties)
    assert sorted(lead["n"]) == [n for n, one in enumerate(ours) if all(one in theirs for theirs in others)]
    for matched, theirs in zip(partners, others, strict=True):
        assert [f"p{theirs[n]}" for n in matched["n"]] == matched["id"] == lead["id"]


async def test_a_partner_learns_only_what_all_share_and_talks_only_to_the_lead(job):
    run = job(party(range(40)), party(range(30)), more=[party(range(25, 2000))], match={})
    outcomes = await run.match()
    assert outcomes["bank"].report["match"]["protocol"] == "ecdh and vole"
    assert [outcome.report["match"]["shared_ids"] for outcome in outcomes.values()] == [5, 5, 5]
    told = [message.flags for _, _, payload in run.wires.transcript if (message := parse(payload, SharedSlots))]
    assert [np.unpackbits(np.frombuffer(flags, np.uint8)).sum() for flags in told] == [5, 5]
    assert all("bank" in (sender, receiver) for sender, receiver, _ in run.wires.transcript)
    assert "bank learns which of its IDs each partner has" in " ".join(describe_terms(run.terms.model_dump(), "agency"))


async def test_with_a_window_a_row_must_follow_one_of_every_partner(job, monkeypatch):
    monkeypatch.setattr(attribution, "FEWEST_ROWS", 1)
    tables = "a,10\nb,10\nc,10\n", "a,8\na,9\nb,9\nc,9\n", "a,7\nb,11\n"
    bank, agency, third = ({"data": f"id,at\n{rows}", "id": "id", "time": "at"} for rows in tables)
    run = job(bank, agency, more=[third], match={"window": "5s"})
    await run.match()
    assert [run.matched(name)["at"].to_pylist() for name in run.terms.parties] == [[10], [9], [7]]
    events = [parse(payload, TimedRows) for sender, _, payload in run.wires.transcript if sender == "agency"]
    assert [message.rows for message in events if message] == [3]  # and none of c


@pytest.mark.parametrize("match", [{"count_only": True}, {"window": "1h", "negatives": True}])
def test_what_needs_two_parties_says_so(job, match):
    with pytest.raises(InputError, match="is for a job of two parties"):
        job(party([1]), party([1]), more=[party([1])], match=match)
