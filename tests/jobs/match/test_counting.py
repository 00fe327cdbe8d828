"""A match that only counts, and what a report says of a match's bias."""

from pathlib import Path

import numpy as np
import pytest

from ninefold.errors import InputError, ProtocolError
from ninefold.jobs.approval import describe_terms
from ninefold.psi import ecdh, protocols
from ninefold.psi.sizes import Sizes
from ninefold.v1.psi_pb2 import Blinded, SharedCount, Tags
from tests.psi.talk import Faulty, sent
from tests.support.summaries import summary_of


def party(numbers):
    return {"data": "id,n\n" + "".join(f"p{number},{row}\n" for row, number in enumerate(numbers)), "id": "id"}


@pytest.mark.parametrize(
    ("ours", "theirs", "shared"), [([], [1], 0), ([1, 1, 2], [1, 1, 3], 1), (range(30), range(20, 45), 10)]
)
async def test_both_learn_the_count_and_neither_gets_a_row(job, monkeypatch, ours, theirs, shared):
    monkeypatch.setattr(ecdh, "CHUNK", 8)
    monkeypatch.setattr(protocols, "VOLE_FROM", 1)
    run = job(party(ours), party(theirs), match={"count_only": True})
    for name, outcome in (await run.match()).items():
        assert (outcome.report["match"]["matched"], outcome.report["match"]["protocol"]) == (shared, "ecdh")
        assert outcome.results == {}
        assert all("/checkpoints/" in path for path in run.storage[name].files("jobs"))
    (message,) = sent(run.wires, Tags)
    tags = np.frombuffer(message.tags, f"S{ecdh.tag_width(Sizes(len(set(ours)), len(set(theirs))))}")
    assert len(tags) == len(set(ours))
    assert (np.sort(tags) == tags).all()

    assert f"{shared} IDs shared, of agency's {len(set(theirs))}" in summary_of(run.terms, outcome.report, "agency")
    assert "but not which" in " ".join(describe_terms(run.terms.model_dump(), "agency"))


async def test_a_count_against_a_changed_table_shares_no_blinded_value_with_the_last(job):
    run, points = job(party([1, 2]), party([1, 2, 3]), match={"count_only": True}), []
    for numbers in [1, 2], [1, 2, 4]:
        Path(run.terms.data("bank")).write_text(party(numbers)["data"])
        await run.match()
        points += [np.frombuffer(message.points, "S32") for message in sent(run.wires, Blinded)]
    assert len(np.unique(np.concatenate(points))) == 2 + 3 + 3 + 3


async def test_an_impossible_count_is_refused(job):
    run = job(party([1]), party([1, 2]), match={"count_only": True})
    with pytest.raises(ProtocolError, match="more shared IDs"):
        await run.run("match", wires=Faulty("bank", SharedCount(ids=2)))


@pytest.mark.parametrize(("match", "steps"), [({"protocol": "vole"}, {}), ({"window": "1h"}, {}), ({}, {"train": {}})])
def test_a_count_goes_with_nothing_that_needs_rows(job, match, steps):
    with pytest.raises(InputError, match="`count_only`"):
        job(party([1]), party([1]), match={"count_only": True} | match, **steps)


@pytest.mark.parametrize("steps", [{"match": {}}, {"train": {}}])
async def test_the_lead_alone_is_told_the_labels_rate_on_either_side_of_the_match(job, steps):
    bank = {"data": "id,y\np1,1\np2,0\np3,\np4,0\np5,0\np6,0\np7,1\n", "id": "id", "label": "y"}
    outcomes = await job(bank, party([1, 2, 3]), **steps).match()
    assert outcomes["bank"].report["match"]["label_rate"] == {"matched": 0.5, "unmatched": 0.25}
    assert "label_rate" not in outcomes["agency"].report["match"]
