import numpy as np
import pytest

from ninefold.learn import sampling
from ninefold.learn.sampling import UNUSED, epoch_order, hold_out, with_validation
from ninefold.tables.snapshot import TEST, TRAIN, VALIDATION

PEOPLE = np.random.default_rng(0).integers(0, 2**64, 5000, np.uint64).repeat(3)
LABELS = (np.arange(len(PEOPLE)) % 2).astype(np.float32)


def test_all_rows_of_a_person_have_one_role_in_the_stated_shares():
    roles = with_validation(hold_out(PEOPLE, LABELS, None, 0.2, seed=1), PEOPLE, LABELS, seed=1)
    assert (roles.reshape(-1, 3) == roles[::3, None]).all()
    assert np.bincount(roles) / len(roles) == pytest.approx([0.72, 0.08, 0.2], abs=0.02)


def test_each_seed_has_its_own_holdout():
    first, second = (hold_out(PEOPLE, LABELS, None, 0.2, seed) == TEST for seed in (0, 1))
    assert (first & second).mean() == pytest.approx(0.2 * 0.2, abs=0.01)


def test_given_splits_are_obeyed_except_for_rows_without_a_label():
    labels, splits = np.float32([0, 1, 1, 0, np.nan]), np.int8([TRAIN, TRAIN, VALIDATION, TEST, TRAIN])
    roles = with_validation(hold_out(PEOPLE[:5], labels, splits, 0.9, 0), PEOPLE[:5], labels, 0)
    assert roles.tolist() == [TRAIN, TRAIN, VALIDATION, TEST, UNUSED]


def test_validation_never_takes_the_last_row_of_a_class():
    everyone = np.full(len(PEOPLE), TRAIN, np.int8)
    labels = (with_validation(everyone, PEOPLE, LABELS, 0) == VALIDATION).astype(np.float32)
    assert (with_validation(everyone, PEOPLE, labels, 0) == TRAIN).all()


@pytest.mark.parametrize("count", [2, 1023, 1024, 1025, 300_000])
def test_an_epoch_visits_every_row_once(count):
    assert np.array_equal(np.sort(epoch_order(count, seed=2**63 - 1, epoch=3)), np.arange(count))


def test_an_epoch_reads_one_window_of_blocks_at_a_time():
    window = sampling.BLOCK_ROWS * sampling.WINDOW_BLOCKS
    blocks = epoch_order(2 * window, seed=0, epoch=0) // sampling.BLOCK_ROWS
    assert len(np.unique(blocks[:window])) == sampling.WINDOW_BLOCKS
    assert blocks[:window].max() >= sampling.WINDOW_BLOCKS
    assert len(np.unique(blocks[:1024])) > sampling.WINDOW_BLOCKS / 2


def test_the_order_is_part_of_the_protocol():
    assert epoch_order(8, seed=0, epoch=0).tolist() == [0, 5, 7, 4, 3, 6, 2, 1]
    assert epoch_order(8, seed=0, epoch=1).tolist() == [3, 0, 4, 7, 1, 5, 2, 6]
