import math

import numpy as np
import pytest
import torch

from ninefold.evaluation import holdout
from ninefold.evaluation.metrics import Chances
from ninefold.nn.objectives import BinaryObjective, ConversionObjective


def measure(labels, logits, weights=None):
    return Chances(np.array(labels, bool), np.float32(logits)).measure(
        np.ones(len(labels)) if weights is None else weights
    )


def test_auc_is_the_share_of_pairs_in_order_with_ties_as_halves():
    random = np.random.default_rng(0)
    labels, logits = random.integers(0, 2, 200), random.integers(0, 9, 200)
    gaps = logits[labels == 1, None] - logits[labels == 0]
    assert measure(labels, logits)["auc"] == pytest.approx((gaps > 0).mean() + (gaps == 0).mean() / 2)


def test_a_weight_counts_as_so_many_copies_of_its_row():
    random = np.random.default_rng(0)
    labels, logits, copies = random.integers(0, 2, 50), random.normal(size=50), random.integers(0, 4, 50)
    assert measure(labels, logits, copies * 1.0) == pytest.approx(measure(labels.repeat(copies), logits.repeat(copies)))


def test_log_loss_stays_finite_for_a_sure_mistake():
    assert measure([0, 1], [1000, 0])["log_loss"] == pytest.approx((1000 + math.log(2)) / 2)


def test_figures_that_the_rows_cannot_give_are_none():
    assert measure([1, 1], [0, 0]) == {"auc": None, "log_loss": pytest.approx(math.log(2)), "calibration": 0.5}
    assert measure([], []) == {"auc": None, "log_loss": None, "calibration": None}


def test_a_conversion_over_all_impressions_is_the_product_of_both_chances():
    outputs = torch.tensor([[0.3, -2.0], [40.0, 40.0], [-60.0, -60.0]], dtype=torch.float64)
    both = ConversionObjective().condense(outputs, torch.zeros(3))[:, 1]
    assert both.isfinite().all()
    assert both.sigmoid().tolist() == pytest.approx(outputs.sigmoid().prod(1).tolist())


def test_the_interval_of_the_lift_covers_the_truth_about_as_often_as_it_says_where_people_repeat():
    random = np.random.default_rng(0)

    def lift(people, rows_each):
        own, theirs, luck = random.normal(size=(3, people)).repeat(rows_each, axis=1)
        groups = random.integers(0, 20, people).repeat(rows_each)
        targets = np.stack([own + theirs + luck > 0, np.ones_like(own), groups], axis=1)
        joint, alone = (holdout.Scored(logits[:, None], targets, 0) for logits in (own + theirs, own))
        return holdout.compared(BinaryObjective(), joint, alone).lift["auc"]

    truth = lift(30_000, 1)["value"]
    assert 0.87 <= np.mean([found["low"] < truth < found["high"] for found in (lift(200, 4) for _ in range(100))]) < 1
