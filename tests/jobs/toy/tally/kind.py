"""The declaration of [tally]."""

from ninefold.jobs.tally.section import Tally

from ninefold.deferred import Deferred
from ninefold.jobs.kind import Inputs, Kind, Needs, Run
from ninefold.jobs.match.kind import reading_stage, require_rows
from ninefold.spec.terms import BaseTerms, Steps
from ninefold.stage.charges import Charge, PredictionCharge
from ninefold.stage.plan import Stage


class TallyKind(Kind[Tally]):
    name = "tally"
    section = Tally
    goes_with = ("match",)
    steps = ("tally",)
    levels = ()
    report = Deferred("ninefold.jobs.tally.report:TallyPresenter")

    def check(self, section: Tally, job: Steps, parties: list[str]) -> None:
        if len(parties) != 2:
            raise ValueError("[tally] is for a job of two parties")
        require_rows(job)

    def stages(self, section: Tally, terms: BaseTerms, earlier: list[Stage]) -> list[Stage]:
        return [reading_stage(terms, self.name), Stage("tally", "matcher", self.name, "ninefold.jobs.tally.stages")]

    def needs(self, section: Tally) -> Needs:
        return Needs(steps=frozenset(self.steps), cut=None)

    def charges(self, section: Tally, stage: Stage, run: Run) -> list[Charge]:
        if stage.name != "tally" or not run.earlier:
            return []
        return [PredictionCharge(run.earlier["match"].report["match"]["matched"])]

    def words(self, section: Tally, terms: BaseTerms, party: str) -> list[str]:
        return [f"{terms.lead} learns the total of the matched rows' amounts, to the nearest {section.round_to}"]

    def inputs(self, section: Tally, *, leads: bool) -> Inputs:
        return Inputs(requirements=Deferred("ninefold.jobs.tally.requirements:TallyRequirements"))
