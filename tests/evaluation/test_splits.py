from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from ninefold.evaluation import splits as roles
from ninefold.spec.training import Training
from ninefold.tables.snapshot import TEST, TRAIN, UNUSED, VALIDATION, Snapshot
from tests.support.snapshots import as_file

PEOPLE = np.random.default_rng(0).integers(0, 2**64, 5000, np.uint64).repeat(3)
LABELS = (np.arange(len(PEOPLE)) % 2).astype(np.float32)


def rows(labels=LABELS, **more):
    count = len(labels)
    snapshot = Snapshot(
        count, "id", pa.nulls(count, pa.string()), pa.table({}), PEOPLE[:count], np.arange(count), labels
    )
    return as_file(replace(snapshot, **more), rows_a_group=4001)


def assigned(snapshot, **settings):
    return roles.with_validation(snapshot, roles.hold_out(snapshot, Training(**settings)), Training(**settings))


def test_all_rows_of_a_person_have_one_role_in_the_stated_shares():
    found = assigned(rows(), seed=1)
    assert (found.reshape(-1, 3) == found[::3, None]).all()
    assert np.bincount(found) / len(found) == pytest.approx([0.72, 0.08, 0.2], abs=0.02)


def test_each_seed_has_its_own_holdout():
    first, second = (assigned(rows(), seed=seed) == TEST for seed in (0, 1))
    assert (first & second).mean() == pytest.approx(0.2 * 0.2, abs=0.01)


def test_given_splits_are_obeyed_except_for_rows_without_a_label_or_a_weight():
    labels, splits = np.float32([0, 1, 1, 0, np.nan, 1]), np.int8([TRAIN, TRAIN, VALIDATION, TEST, TRAIN, TRAIN])
    found = assigned(rows(labels, splits=splits, weights=np.float32([1, 2, 1, 1, 1, 0])), holdout=0.9)
    assert found.tolist() == [TRAIN, TRAIN, VALIDATION, TEST, UNUSED, UNUSED]


def test_validation_never_takes_the_last_row_of_a_class():
    labels = (assigned(rows(), holdout=0) == VALIDATION).astype(np.float32)
    assert (assigned(rows(labels), holdout=0) == TRAIN).all()


def test_by_time_the_holdout_is_the_latest_rows_and_validation_those_before():
    times = np.random.default_rng(0).integers(0, 100, len(PEOPLE)).astype(float)
    times[:9] = np.nan
    found = assigned(rows(times=times), holdout_by="time")
    assert np.nanmax(times[found == TRAIN]) < times[found == VALIDATION].min()
    assert times[found == VALIDATION].max() < times[found == TEST].min()
    assert np.bincount(found) / len(found) == pytest.approx([0.72, 0.08, 0.2], abs=0.02)


def test_a_tally_over_many_chunks_is_that_of_the_whole(monkeypatch):
    monkeypatch.setattr("ninefold.tables.snapshot._ROWS_AT_ONCE", 999)
    labels, weights = np.random.default_rng(0).exponential(size=(2, len(PEOPLE))).astype(np.float32)
    found = roles.tally(rows(labels, weights=weights), np.ones(len(labels), bool))
    mean = np.average(labels, weights=weights)
    assert (found.mean, found.variance) == pytest.approx(
        (mean, np.average((labels - mean) ** 2, weights=weights)), 1e-5
    )
