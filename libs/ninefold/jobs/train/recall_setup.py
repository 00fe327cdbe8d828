"""What the lead decides before it trains for recall."""

import numpy as np

from ninefold.evaluation.sampling import Roles
from ninefold.evaluation.splits import LabelTally
from ninefold.jobs.train.setup import Setup
from ninefold.models.recall.interactions import Interactions, ItemAttributes
from ninefold.models.recall.objective import RecallObjective
from ninefold.models.recall.towers import RecallFit, Towers
from ninefold.nn.encoded_rows import Encoded
from ninefold.nn.fitting import LeadFit
from ninefold.nn.schedule import Schedule
from ninefold.protection.audit.leak import Truths
from ninefold.protection.dp.labels import Response
from ninefold.spec.training import Training
from ninefold.tables.snapshot import TRAIN


class RecallSetup(Setup):
    needs_features = False

    def _hold_out(self, settings: Training) -> Roles:
        self._interactions = Interactions.of(self._snapshot)
        self._move = self._interactions.hold_back
        return super()._hold_out(settings)

    def _obstacle(self, matched: Roles) -> str | None:
        if len(np.unique(self._interactions.items[: len(matched)][matched == TRAIN])) < 2:
            return "The rows to train on have fewer than two different items. Check `item`, or bring more rows."
        return None

    def _choose_objective(self, settings: Training, chosen: Roles) -> int:
        self.objective = RecallObjective(self._interactions.catalogue.to_pylist())
        self._of_items = ItemAttributes.find(self._snapshot, self.features)
        self.features = {name: kind for name, kind in self.features.items() if name not in self._of_items}
        self._context.log(f"Columns that describe the item: {', '.join(self._of_items) or 'none'}.")
        return self.design.own_width

    def _truth(self) -> Truths:
        items = self._interactions.items[: self._snapshot.matched].clip(0)
        popularity = np.bincount(items)[items]
        return Truths(np.asarray(popularity > np.median(popularity)))

    def _start(
        self, part: str, rows: Encoded, schedule: Schedule, labels: LabelTally, response: Response | None
    ) -> LeadFit:
        interactions, design, kinds = self._interactions, self.design, self._of_items
        attributes = ItemAttributes.of(self._snapshot, kinds, interactions, schedule.roles) if kinds else None
        described = attributes.encoder if attributes else None
        towers = Towers(rows.encoder, design, self._partners(part), len(interactions.catalogue), described)
        return RecallFit(towers, design, rows, schedule, self.objective, labels, interactions, attributes)
