"""All that the lead holds while it learns, as it is made from the first events. A checkpoint is its `state_dict`."""

from typing import Any

import numpy as np
import pyarrow as pa
from torch import nn

from ninefold.errors import InputError
from ninefold.events.feed import Opening
from ninefold.learn.columns import Vocabulary
from ninefold.learn.encoder import Chunks, Encoder
from ninefold.learn.model import JOINT, OWN, Model
from ninefold.learn.network import Design
from ninefold.learn.objectives import OBJECTIVES
from ninefold.learn.online.ends import LeadEnd
from ninefold.learn.online.gate import Gate
from ninefold.learn.online.kernel import Array
from ninefold.learn.online.learner import Learner
from ninefold.learn.online.ledger import FileLedger, StreamLedger
from ninefold.learn.online.plan import Plan
from ninefold.learn.online.running import Running
from ninefold.learn.online.state import Noted
from ninefold.learn.protection.labels import Response
from ninefold.tables.snapshot import FEATURE, SnapshotFile
from ninefold.work.extras import require_extras
from ninefold.work.step import Step


class Setup(Noted):
    noted: tuple[str, ...] = ("events", "rows", "seconds", "checkpoints", "unpublished")
    noted += ("published", "promoted", "version", "weights_sha256", "verdict")

    def __init__(self, step: Step, plan: Plan, opening: Opening, snapshot: SnapshotFile | None) -> None:
        """`snapshot` is that of a file."""
        super().__init__()
        settings, self.plan, self.features = plan.settings.as_train(), plan, opening.kinds
        if not (step.partners or opening.kinds):
            raise InputError(f"{step.source.name} has no column to learn from. Check its `features` or `ignore`.")
        labels, weights = opening.first["labels"].to_numpy(), _weights(opening.first)
        labels = labels[~np.isnan(labels)].astype(np.float64)
        scale = (
            (float(labels.mean()), float(labels.std()) or 1) if settings.task == "regression" and len(labels) else ()
        )
        self.objective = OBJECTIVES[settings.task](opening.classes, *scale)
        self.design = Design(settings, self.objective.outputs, step.modules.get(step.source.name))
        if earlier := Model.to_start_from(step, self.design, opening.classes):
            self.objective = earlier.objective
        if settings.warm_start:
            step.log("Starting from the last version." if earlier else "There is no version to start from yet.")
        self._usual_weight = float(weights.mean()) if weights.any() else 1
        self._commonest = np.bincount(labels.astype(np.intp), minlength=1).argmax() if opening.classes else 0

        self.response = Response.of(step, settings.epsilon, self.objective.label_values) if settings.epsilon else None
        replaced = self.response.replaced if self.response else 0.0
        fitted = None if earlier else _first_encoder(opening, attends=settings.model == "din")

        def learner(part: str, partners: int, replaced: float) -> Learner:
            if earlier:
                return Learner(
                    earlier.encoders[part], self.design, plan, partners, replaced, earlier.lead_network(part)
                )
            assert fitted is not None
            return Learner(fitted, self.design, plan, partners, replaced, None)

        self.main = learner(JOINT if step.partners else OWN, len(step.partners), replaced)
        """The joint model, or a sole party's. Under `dp` it never meets a true label."""
        self.own = learner(OWN, 0, 0.0) if step.partners else None
        self.ends = _ends(step, self.main)
        self.add_module("cut_ends", nn.ModuleList(self.ends))
        self.gate = Gate(self.design, self.response, plan.settings.min_auc)
        self.running, self.alone = Running(self.objective), Running(self.objective)
        self.ledger = FileLedger(step, snapshot, self.objective) if snapshot else StreamLedger(step)

        self.events = self.rows = self.checkpoints = self.published = self.promoted = self.version = 0
        self.seconds, self.unpublished, self.weights_sha256 = 0.0, False, ""
        self.verdict: dict[str, Any] | None = None

    def targets(self, events: pa.Table) -> Array:
        """As the kernel takes them."""
        targets = np.full((len(events), 3), np.nan)
        targets[:, 0], targets[:, 1] = events["labels"].to_numpy(), _weights(events) / self._usual_weight
        if "before" in events.column_names:
            targets[:, 2] = events["before"].to_numpy()
        if self.design.settings.task == "regression":
            targets[:, ::2] = (targets[:, ::2] - self.objective.mean) / self.objective.deviation
        return targets

    def shown(self, events: pa.Table, targets: Array) -> Array:
        """The targets from which all is computed that a partner could notice."""
        if self.response is None:
            return targets
        shown, turns = targets.copy(), np.zeros(len(targets), np.int64)
        shown[:, 0] = self.response.answer(targets[:, 0].astype(np.float32), events["names"].to_numpy(), turns)
        return shown

    def truth(self, targets: Array) -> Array:
        """What noise hides and the audit tries to tell. A label that is no yes or no is made into one."""
        return np.asarray(targets[:, 0] == self._commonest if self.objective.classes else targets[:, 0] > 0)


def _weights(events: pa.Table) -> Array:
    return events["weights"].to_numpy().astype(float) if "weights" in events.column_names else np.ones(len(events))


def _first_encoder(opening: Opening, *, attends: bool) -> Encoder:
    first = opening.first

    def read(name: str) -> Chunks:
        yield first[FEATURE + name], first["people"].to_numpy()

    def each(count: object, names: list[str]) -> list[Vocabulary]:
        return [Vocabulary(pa.array([], pa.string())) for _ in names]

    return Encoder.fit(opening.kinds, read, len(first), len(first), attends=attends, each=each)


def _ends(step: Step, main: Learner) -> list[LeadEnd]:
    if main.plan.settings.protection != "encrypted" or not step.partners:
        return [LeadEnd(step, partner, main) for partner in step.partners]
    require_extras(main.plan.settings.as_train())
    from ninefold.learn.online.encrypted_ends import EncryptedLead

    return [EncryptedLead(step, partner, main) for partner in step.partners]
