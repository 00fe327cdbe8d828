"""The declaration of [graph]."""

from ninefold.deferred import Deferred
from ninefold.jobs.graph.section import Graph
from ninefold.jobs.kind import Inputs, Kind, Needs, Run
from ninefold.jobs.match.kind import MATCH, reading_stage
from ninefold.jobs.predict.section import Predict
from ninefold.protection.levels import PLAIN
from ninefold.spec.terms import BaseTerms, Steps
from ninefold.spec.training import Cut
from ninefold.stage.charges import Charge
from ninefold.stage.plan import Stage


class GraphKind(Kind[Graph]):
    """It stores no model: its result holds every node's embedding and scores."""

    name = "graph"
    section = Graph
    goes_with = ()
    steps = ()
    """A graph has no partner, so no rule has a use for a step of its own."""

    levels = (PLAIN,)
    report = Deferred("ninefold.jobs.graph.report:GraphPresenter")
    scores_its_rows = True

    def check(self, section: Graph, job: Steps, parties: list[str]) -> None:
        if len(parties) > 1 or job.section(Predict):
            raise ValueError("a graph stays inside its party, so [graph] takes one party and no other step")

    def stages(self, section: Graph, terms: BaseTerms, earlier: list[Stage]) -> list[Stage]:
        return [
            reading_stage(terms, self.name),
            Stage("build", "matcher", self.name, "ninefold.jobs.graph.build_stage", derives_folder=True),
            Stage("graph", "trainer", self.name, "ninefold.jobs.graph.stages", workers=section.workers),
        ]

    def needs(self, section: Graph) -> Needs:
        return Needs(steps=frozenset({MATCH}), cut=Cut(PLAIN, section.embedding))

    def charges(self, section: Graph, stage: Stage, run: Run) -> list[Charge]:
        return []

    def inputs(self, section: Graph, *, leads: bool) -> Inputs:
        requirements = Deferred("ninefold.jobs.graph.requirements:GraphRequirements")
        return Inputs(requirements=requirements, named_tables=frozenset({"edges"}))

    def words(self, section: Graph, terms: BaseTerms, party: str) -> list[str]:
        return [f"{section.model}, {section.task}; nothing leaves {terms.lead}"]
