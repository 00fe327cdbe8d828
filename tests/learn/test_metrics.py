import math

import numpy as np
import pytest

from ninefold.learn.metrics import auc, log_loss, measure


def test_auc_is_the_share_of_pairs_in_order_with_ties_as_halves():
    random = np.random.default_rng(0)
    labels, logits = random.integers(0, 2, 200).astype(np.float32), random.integers(0, 9, 200).astype(np.float32)
    gaps = logits[labels == 1, None] - logits[labels == 0]
    assert auc(labels, logits) == pytest.approx((gaps > 0).mean() + (gaps == 0).mean() / 2)


def test_log_loss_stays_finite_for_a_sure_mistake():
    assert log_loss(np.float32([0, 1]), np.float32([1000, 0])) == pytest.approx((1000 + math.log(2)) / 2)


def test_figures_that_the_rows_cannot_give_are_none():
    assert measure(np.float32([1, 1]), np.float32([0, 0])) == {"auc": None, "log_loss": pytest.approx(math.log(2))}
    assert measure(np.float32([]), np.float32([])) == {"auc": None, "log_loss": None}
