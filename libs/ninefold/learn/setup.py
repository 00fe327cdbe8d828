"""All that the lead decides before training: the rows' roles, the objective, the schedules and the first weights."""

import math
from functools import cached_property

import numpy as np

from ninefold.errors import InputError
from ninefold.learn import roles
from ninefold.learn.fitting import LeadFit
from ninefold.learn.model import JOINT, OWN, Model
from ninefold.learn.network import Design, LeadNetwork
from ninefold.learn.objectives import OBJECTIVES, Objective
from ninefold.learn.protection.labels import Randomised, Response
from ninefold.learn.protection.leak import Truths
from ninefold.learn.roles import Tally
from ninefold.learn.sampling import Roles
from ninefold.learn.schedule import Schedule
from ninefold.learn.streams import Encoded
from ninefold.learn.team import Team
from ninefold.spec.job import Train
from ninefold.tables.origin import counted
from ninefold.tables.snapshot import TRAIN, UNUSED, SnapshotFile
from ninefold.work.step import Step


class Setup:
    """Of the tasks that have a label. Recall and policies each change some of its methods."""

    objective: Objective
    _move: roles.Move | None = None

    def __init__(self, step: Step, team: Team, settings: Train, snapshot: SnapshotFile) -> None:
        """Raises InputError unless the rows can be trained on."""
        self._step, self._true, self.features = step, snapshot, step.earlier["match"].features
        _check_table(step, settings, snapshot)
        self.warnings: list[str] = []
        self._response: Response | None = None
        self._snapshot = self._shown = snapshot
        """`_shown` are the rows by which all is decided that a partner could notice."""
        held_out = self._hold_out(settings)
        if settings.epsilon:
            self._randomise(settings.epsilon, held_out)
        outputs = self._choose_objective(settings, held_out[: snapshot.matched])
        self.design = Design(settings, outputs, step.modules.get(step.source.name), team)
        self._earlier = Model.to_start_from(step, self.design, snapshot.classes)
        if self._earlier:
            self.objective = self._continued(self._earlier)
        if settings.warm_start:
            step.log("Starting from the last version." if self._earlier else "There is no version to start from yet.")

        self.schedules = {}
        for part, rows in {JOINT: snapshot.matched, OWN: snapshot.rows}.items():
            if step.partners or part == OWN:
                own_roles = roles.with_validation(self._shown, held_out[:rows], settings, self._move)
                self.schedules[part] = Schedule.choose(settings, own_roles, alone=part == OWN)

    def begin(self) -> dict[str, LeadFit]:
        """Encodes the rows, which can take long."""
        return {part: self._begin(part, schedule) for part, schedule in self.schedules.items()}

    @cached_property
    def truth(self) -> Truths:
        return self._truth()

    def _hold_out(self, settings: Train) -> Roles:
        self._task = settings.task
        return roles.hold_out(self._snapshot, settings, self._move)

    def _randomise(self, epsilon: float, held_out: Roles) -> None:
        classes = OBJECTIVES[self._task](self._snapshot.classes).label_values
        self._response = Response.of(self._step, epsilon, classes)
        self._shown = Randomised(self._snapshot, self._response, held_out)

    def _choose_objective(self, settings: Train, matched: Roles) -> int:
        """Returns the number of the network's outputs."""
        labels = _check_labels(self._step, self._shown, matched)
        self.objective = OBJECTIVES[settings.task](self._snapshot.classes, labels.mean, math.sqrt(labels.variance))
        return self.objective.outputs

    def _continued(self, earlier: Model) -> Objective:
        return earlier.objective

    def _truth(self) -> Truths:
        """A label that is no yes or no is made into one."""
        snapshot = self._snapshot
        labels = roles.tally(snapshot, self.schedules[JOINT].roles == TRAIN, self.objective.label_values)
        truth = np.empty(snapshot.matched, np.bool_)
        for places, table in snapshot.tables(["labels"], 0, snapshot.matched):
            values = table["labels"].to_numpy()
            if self._task == "multiclass":
                truth[places] = values == labels.by_class.argmax()
            else:
                truth[places] = values > (labels.mean if self._task == "regression" else 0)
        return Truths(truth)

    def _begin(self, part: str, schedule: Schedule) -> LeadFit:
        step, earlier = self._step, self._earlier
        response = self._response if part == JOINT or not step.partners else None
        snapshot = self._shown if response else self._snapshot
        grown_from = earlier.encoders[part] if earlier else None
        rows = Encoded.of(step, self.design.team, snapshot, self.features, schedule.roles, grown_from)
        labels = roles.tally(snapshot, schedule.roles == TRAIN, self.objective.label_values)
        return self._start(part, rows, schedule, labels, response)

    def _start(self, part: str, rows: Encoded, schedule: Schedule, labels: Tally, response: Response | None) -> LeadFit:
        network = LeadNetwork(rows.encoder, self.design, self._partners(part))
        network.top.start_from(self._prior(labels, response))
        if self._earlier:
            network.start_from(self._earlier.lead_network(part))
        fit = self._fit(network, rows, schedule, labels)
        fit.response = response
        return fit

    def _partners(self, part: str) -> int:
        return len(self._step.partners) if part == JOINT else 0

    def _prior(self, labels: Tally, response: Response | None) -> list[float]:
        return self.objective.prior(response.unbiased(labels) if response else labels)

    def _fit(self, network: LeadNetwork, rows: Encoded, schedule: Schedule, labels: Tally) -> LeadFit:
        return LeadFit(network, self.design, rows, schedule, self.objective, labels)


def _check_table(step: Step, settings: Train, snapshot: SnapshotFile) -> None:
    section = f"[parties.{step.party}]"
    if "labels" not in snapshot.columns:
        raise InputError(f"There is no label to train on. Set `label` under {section}.")
    if not step.partners and not step.earlier["match"].features and settings.task not in ("recall", "policy"):
        raise InputError(
            f"{step.source.name} has no column to learn from. Check `features` or `ignore` under {section}."
        )
    if step.partners and not snapshot.matched:
        raise InputError(
            "No rows matched, so there is nothing to train on. Check that all parties' `id` columns hold the same "
            "kind of ID, written the same way.",
            public="no rows matched, so there is nothing to train on",
        )


def _check_labels(step: Step, snapshot: SnapshotFile, matched: Roles) -> roles.Tally:
    """Returns those to train on."""
    if (training := roles.tally(snapshot, matched == TRAIN)).varies:
        return training
    rows, labelled = (
        counted(len(matched), "matched row" if step.partners else "row"),
        roles.tally(snapshot, matched != UNUSED),
    )
    if labelled.varies:
        cause = (
            f"Of the {rows}, those left to train on have one class of label or none. Lower `holdout` under [train], "
        )
        cause += "check the `split` column, or bring more rows."
    elif not labelled.rows:
        cause = f"None of the {rows} has a label. Check `label` under [parties.{step.party}]."
    else:
        cause = f"The label has only one class among the {rows}, and training needs at least two values."
    # Saying why would tell a partner that the people it shares all have one label.
    raise InputError(cause, public="the matched rows are not enough to train on")
