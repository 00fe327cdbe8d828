"""When a new policy takes the place of the one in use."""

import pytest

from ninefold.jobs.job import JobFile
from ninefold.models.registry import RegisteredModel, Version
from ninefold.stage.outcome import ModelHalf, Outcome
from ninefold_coordinator import promotion
from ninefold_coordinator.job import Job


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({}, "over version 1 is above zero"),
        ({"beats": None}, "is not above zero"),
        ({"report": {"supported": False, "current": {}}}, "cannot support"),
        ({"report": {"supported": True}}, "could not be compared"),
        ({"pinned": "another"}, "after the job was submitted"),
        ({"held": True}, "a person has chosen"),
        ({"protection": "dp"}, "partners would see"),
    ],
)
def test_only_a_shown_gain_over_the_version_in_use_promotes(change, words):
    case = {"beats": "old", "report": {"supported": True, "current": {}}, "pinned": "first", "held": False} | change
    parties, policy = {"shop": {"data": "log"}, "paper": {"data": "people"}}, {"protection": case.get("protection")}
    terms = JobFile.parse({"name": "offer", "parties": parties, "policy": policy}, "the job").terms()
    old = ModelHalf(path="old", weights_sha256="", features={}, settings=terms.learning)
    before = Version(version=1, job="first", created=0, parties=terms.parties, half=old)
    model = RegisteredModel(
        name="offer", lead="shop", promotions=[1], pinned={"next": case["pinned"]}, held=case["held"]
    )
    outcomes = [Outcome(), Outcome(report={"policy": case["report"]})]
    job = Job(id="next", party="shop", terms=terms, submitter="shop", created=0, outcomes=outcomes)
    job.own.model_version = 2

    promotion.decide(model, before, job, old.model_copy(update={"path": "new", "beats": case["beats"]}))
    verdict = job.report()["policy"]["promotion"]
    assert words in verdict["reason"] and verdict["promoted"] == (not change)
    assert model.promotions == ([1] if change else [1, 2])
