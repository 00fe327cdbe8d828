"""The declaration of [online]."""

from ninefold.deferred import Deferred
from ninefold.jobs import model_words
from ninefold.jobs.kind import Inputs, Needs, Run, Submission
from ninefold.jobs.match.kind import reading_stage
from ninefold.jobs.match.section import Match
from ninefold.jobs.model_kind import ModelKind, fit_charges, label_charges, matched_row_charges
from ninefold.jobs.online.section import Online
from ninefold.jobs.predict.section import Predict
from ninefold.jobs.train.kind import TrainKind
from ninefold.models.registry import Candidate
from ninefold.plurals import counted
from ninefold.protection.levels import DP, ENCRYPTED, PLAIN
from ninefold.spec.terms import BaseTerms, Steps
from ninefold.spec.training import Training
from ninefold.stage.charges import Charge, EventsCharge
from ninefold.stage.plan import Stage


class OnlineKind(ModelKind[Online]):
    name = "online"
    section = Online
    goes_with = ("match",)
    steps = ("online",)
    levels = (PLAIN, DP, ENCRYPTED)
    report = Deferred("ninefold.jobs.online.report:OnlinePresenter")
    requirements = Deferred("ninefold.jobs.online.requirements:OnlineRequirements")
    tasks = ("binary", "multiclass", "regression", "ctr_cvr")
    predictor = TrainKind.predictor
    scores_its_rows = True

    def check(self, section: Online, job: Steps, parties: list[str]) -> None:
        match = job.section(Match) or Match()
        if job.section(Predict):
            raise ValueError("[online] scores each of its own rows. For others, submit a job with only [predict]")
        if match.negatives:
            raise ValueError("[online] takes no `negatives`, which have no time at the lead")
        if section.stream and (match.window or match.protocol == "vole" or len(match.keys or ()) > 1):
            raise ValueError('a stream is matched by "ecdh" on one kind of ID, with no `window` under [match]')

    def named_training(self, section: Online) -> Training:
        return section.as_training()

    def in_terms(self, section: Online, submission: Submission) -> Online:
        section = super().in_terms(section, submission)
        fit_after = section.fit_after if section.level.one_pass else None
        stream = True if section.stream is None and submission.stream else section.stream
        return section.model_copy(update={"fit_after": fit_after, "stream": stream})

    def stages(self, section: Online, terms: BaseTerms, earlier: list[Stage]) -> list[Stage]:
        match = reading_stage(terms, self.name)
        if section.stream:
            match = match._replace(section=self.name, module="ninefold.jobs.online.tagging")
        return [match, Stage("online", "trainer", self.name, "ninefold.jobs.online.stages")]

    def needs(self, section: Online) -> Needs:
        return Needs(steps=frozenset(self.steps), cut=self.training(section).cut)

    def charges(self, section: Online, stage: Stage, run: Run) -> list[Charge]:
        """Events have other names than rows, and a window decides their labels. Each is scored, as a prediction."""
        if stage.name != "online":
            return []
        event = run.options.event
        further = repr((event, section.window, section.memory if event else None))
        if section.stream and not event:  # Then an event is named by its features, which each job can choose.
            further += run.job
        return [
            *label_charges(section, run.terms, run.options, further),
            *fit_charges(self.training(section), run, in_epochs=False),
            *([EventsCharge(0)] if section.stream else matched_row_charges(run)),
        ]

    def inputs(self, section: Online, *, leads: bool) -> Inputs:
        return Inputs(requirements=self.requirements, may_stream=leads, stream=leads and bool(section.stream))

    def gate(self, candidate: Candidate) -> bool:
        return candidate.in_use is None or (candidate.passed and not candidate.model.held)

    def words(self, section: Online, terms: BaseTerms, party: str) -> list[str]:
        train, level = section.as_training(), section.level
        course = "runs until it is cancelled" if section.stream else "replays {lead}'s file in time order"
        lines = [model_words.heading(train), f"it {course}, and adds a version every {section.publish_every}"]
        if not terms.partners:
            return model_words.named(lines, terms)
        if level.one_pass:
            first = counted(section.fit_after, "matched event") if section.fit_after else "matched events"
            lines.append(f"{{partner}}'s layer is fitted once, on the first {first}, which {{lead}}'s own model scores")
        lines += [
            *model_words.exchange(train),
            "{partner} learns which of its people have events, how many, and in what order",
            model_words.roles(train, "which events have a label, and which versions pass the gate"),
        ]
        if level.one_pass:
            lines.append("when the model is used, {partner} can tell whether any joint version has passed")
        if level.one_pass and section.stream:
            lines.append("{lead} also learns the fold of each of {partner}'s rows, without its ID")
        if not level.hides_labels:
            lines.append("an event whose label comes late may be asked for again, which shows that label")
        if section.stream:
            lines += [
                "partners learn when each event is learned, which is soon after it happens or its window ends",
                "they also learn about how many new people arrive, and when",
                "if the first events have few people, partners learn exactly how many",
                "{lead} learns which of those people a partner has forgotten",
                "a partner cannot check that {lead} asks only for rows whose ID it has",
            ]
        return model_words.named(lines + model_words.if_resumed(train), terms)
