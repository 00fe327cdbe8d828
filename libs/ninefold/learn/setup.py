"""All that the lead decides before training: the rows' roles, the objective, the schedules and the first weights."""

import math
from functools import cached_property

import numpy as np

from ninefold.errors import InputError
from ninefold.learn import roles
from ninefold.learn.fitting import LeadFit
from ninefold.learn.model import JOINT, OWN, Model
from ninefold.learn.network import Design, LeadNetwork
from ninefold.learn.objectives import OBJECTIVES, Objective, Retrieval
from ninefold.learn.protection.labels import Randomised, Response
from ninefold.learn.protection.leak import Truth
from ninefold.learn.recall.interactions import Attributes, Interactions
from ninefold.learn.recall.towers import RecallFit, Towers
from ninefold.learn.sampling import Roles
from ninefold.learn.schedule import Schedule
from ninefold.learn.streams import Encoded
from ninefold.learn.team import Team
from ninefold.spec.job import Train
from ninefold.tables.origin import counted
from ninefold.tables.snapshot import TRAIN, UNUSED, SnapshotFile
from ninefold.work.step import Step


class Setup:
    def __init__(self, step: Step, team: Team, settings: Train, snapshot: SnapshotFile) -> None:
        """Raises InputError unless the rows can be trained on."""
        self._step, self._snapshot, self.features = step, snapshot, step.earlier["match"].features
        _check_table(step, settings, snapshot)
        self._interactions = Interactions.of(snapshot) if settings.task == "recall" else None
        move = self._interactions.hold_back if self._interactions else None
        held_out = roles.hold_out(snapshot, settings, move)
        self._response, self._shown = None, snapshot
        """The rows by which all is decided that a partner could notice."""
        if settings.epsilon:
            classes = OBJECTIVES[settings.task](snapshot.classes).label_values
            self._response = Response.of(step, settings.epsilon, classes)
            self._shown = Randomised(snapshot, self._response, held_out)
        if self._interactions:
            _check_interactions(self._interactions, held_out[: snapshot.matched])
            self.objective: Objective = Retrieval(self._interactions.catalogue.to_pylist())
            outputs = settings.bottom[-1]
            self._of_items = Attributes.find(snapshot, self.features)
            self.features = {name: kind for name, kind in self.features.items() if name not in self._of_items}
            step.log(f"Columns that describe the item: {', '.join(self._of_items) or 'none'}.")
        else:
            labels = _check_labels(step, self._shown, held_out[: snapshot.matched])
            self.objective = OBJECTIVES[settings.task](snapshot.classes, labels.mean, math.sqrt(labels.variance))
            outputs = self.objective.outputs
        self.design = Design(settings, outputs, step.modules.get(step.source.name), team)
        self._earlier = Model.to_start_from(step, self.design, snapshot.classes)
        if self._earlier:
            self.objective = self._earlier.objective
        if settings.warm_start:
            step.log("Starting from the last version." if self._earlier else "There is no version to start from yet.")

        self.schedules = {}
        for part, rows in {JOINT: snapshot.matched, OWN: snapshot.rows}.items():
            if step.partners or part == OWN:
                own_roles = roles.with_validation(self._shown, held_out[:rows], settings, move)
                self.schedules[part] = Schedule.choose(settings, own_roles, alone=part == OWN)

    def begin(self) -> dict[str, LeadFit]:
        """Encodes the rows, which can take long."""
        return {part: self._begin(part, schedule) for part, schedule in self.schedules.items()}

    @cached_property
    def truth(self) -> Truth:
        """What the audit tries to tell of each matched row. A label that is no yes or no is made into one."""
        snapshot, task = self._snapshot, self.design.settings.task
        if self._interactions:
            items = self._interactions.items[: snapshot.matched]
            popularity = np.bincount(items.clip(0))[items.clip(0)]
            return np.asarray(popularity > np.median(popularity))
        labels = roles.tally(snapshot, self.schedules[JOINT].roles == TRAIN, self.objective.label_values)
        truth = np.empty(snapshot.matched, np.bool_)
        for places, table in snapshot.tables(["labels"], 0, snapshot.matched):
            values = table["labels"].to_numpy()
            if task == "multiclass":
                truth[places] = values == labels.by_class.argmax()
            else:
                truth[places] = values > (labels.mean if task == "regression" else 0)
        return truth

    def _begin(self, part: str, schedule: Schedule) -> LeadFit:
        step, design, earlier = self._step, self.design, self._earlier
        response = self._response if part == JOINT or not step.partners else None
        snapshot = self._shown if response else self._snapshot
        grown_from = earlier.encoders[part] if earlier else None
        rows = Encoded.of(step, design.team, snapshot, self.features, schedule.roles, grown_from)
        labels = roles.tally(snapshot, schedule.roles == TRAIN, self.objective.label_values)
        partners = len(step.partners) if part == JOINT else 0
        if interactions := self._interactions:
            attributes = (
                Attributes.of(snapshot, self._of_items, interactions, schedule.roles) if self._of_items else None
            )
            towers = Towers(
                rows.encoder, design, partners, len(interactions.catalogue), attributes.encoder if attributes else None
            )
            return RecallFit(towers, design, rows, schedule, self.objective, labels, interactions, attributes)
        network = LeadNetwork(rows.encoder, design, partners)
        network.top.start_from(self.objective.prior(response.unbiased(labels) if response else labels))
        if earlier:
            network.start_from(earlier.lead_network(part))
        fit = LeadFit(network, design, rows, schedule, self.objective, labels)
        fit.response = response
        return fit


def _check_interactions(interactions: Interactions, matched: Roles) -> None:
    if len(np.unique(interactions.items[: len(matched)][matched == TRAIN])) < 2:
        raise InputError(
            "The rows to train on have fewer than two different items. Check `item`, or bring more rows.",
            public="the matched rows are not enough to train on",
        )


def _check_table(step: Step, settings: Train, snapshot: SnapshotFile) -> None:
    section = f"[parties.{step.party}]"
    if "labels" not in snapshot.columns:
        raise InputError(f"There is no label to train on. Set `label` under {section}.")
    if not step.partners and not step.earlier["match"].features and settings.task != "recall":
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
