"""The objective of the task `recall`. Its loss is in `towers`, and its scores are in `recommending`."""

import numpy as np

from ninefold.evaluation.metrics import Floats, Measure, mean
from ninefold.models.recall.towers import Towers
from ninefold.nn.encoder import Encoder
from ninefold.nn.network import Design
from ninefold.nn.objectives import Objective


class RecallObjective(Objective):
    """Its classes are the items. A row's one figure is its item's rank, or 0 if the item is not among the top ones."""

    compared = ("recall_at_20", "ndcg_at_20")
    loss_name = "softmax loss"

    def network(self, encoder: Encoder, design: Design, partners: int) -> Towers:
        return Towers(encoder, design, partners, len(self.classes), None)

    def measure(self, condensed: Floats, labels: Floats) -> Measure:
        ranks = condensed[:, 0]
        gains = (ranks > 0) / np.log2(ranks.clip(1) + 1)
        return lambda weights: {"recall_at_20": mean(ranks > 0, weights), "ndcg_at_20": mean(gains, weights)}
