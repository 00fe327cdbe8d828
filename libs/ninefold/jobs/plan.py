"""Divides a job into stages. Every party derives the same list from the terms, and runs its side of each in turn."""

from typing import Literal, NamedTuple

from ninefold.jobs.job import Terms

WorkService = Literal["matcher", "trainer"]


class Stage(NamedTuple):
    name: str
    """The function that the service runs."""
    service: WorkService
    section: str
    """What `status` shows as the step."""
    to_score: bool = False
    """Whether it reads the data sets that [predict] names."""


def stages(terms: Terms) -> list[Stage]:
    """Tables are read and matched first, all of them, so that a fault in one shows before hours of training."""
    if terms.graph:
        return [
            Stage(name, "trainer" if name == "graph" else "matcher", "graph") for name in ("match", "build", "graph")
        ]
    if terms.online:
        section = "match" if terms.match and not terms.online.stream else "online"
        return [Stage("match", "matcher", section), Stage("online", "trainer", "online")]
    if terms.learning is None:
        first = Stage("match", "matcher", "match" if terms.match else "predict", to_score=True)
        return [first, *([Stage("predict", "trainer", "predict")] if terms.predict else [])]
    learning = "policy" if terms.policy else "train"
    section = "match" if terms.match else learning
    plan = [Stage("match", "matcher", section)]
    if any(terms.data(party, to_score=True) != terms.data(party) for party in terms.parties):
        plan.append(Stage("match_to_score", "matcher", section, to_score=True))
    plan.append(Stage("train", "trainer", learning))
    if terms.predict or terms.policy:
        plan.append(Stage("predict", "trainer", "predict" if terms.predict else learning))
    return plan
