"""When a new policy takes the place of the one in use."""

import pytest

from ninefold.jobs.job import JobFile
from ninefold.jobs.kinds import gate_of
from ninefold.models.registry import RegisteredModel, Version
from ninefold.stage.outcome import ModelHalf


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
    old = ModelHalf(path="old", weights_sha256="", features={}, settings=terms.training)
    before = Version(version=1, job="first", created=0, parties=terms.parties, half=old)
    model = RegisteredModel(
        name="offer", lead="shop", promotions=[1], pinned={"next": case["pinned"]}, held=case["held"]
    )
    half, report = old.model_copy(update={"path": "new"}), {"policy": case["report"]}
    model.versions.append(before)

    new = Version(version=2, job="next", created=0, parties=terms.parties, half=half)
    model.add(new, gate_of(terms), passed=case["beats"] == old.path, report=report)
    verdict = report["policy"]["promotion"]
    assert words in verdict["reason"] and verdict["promoted"] == (not change)
    assert model.promotions == ([1] if change else [1, 2])
