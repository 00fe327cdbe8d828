import numpy as np
import pytest

from ninefold.errors import ProtocolError
from ninefold.nn.schedule import Schedule
from ninefold.spec.training import Training


def schedule(rows, **settings):
    return Schedule.choose(Training(**settings), np.zeros(rows, np.int8), alone=False)


@pytest.mark.parametrize(("rows", "batch_size"), [(2, 2), (3, 2), (7, 2), (1025, 1024), (5, 1024), (1000, 64)])
def test_batches_cover_an_epoch_and_none_has_one_row(rows, batch_size):
    plan = schedule(rows, batch_size=batch_size)
    batches = [np.arange(*plan.batch(step)[1:]) for step in range(plan.steps_per_epoch)]
    assert sorted(np.concatenate(batches)) == list(range(rows))
    assert all(2 <= len(batch) <= max(batch_size, 3) for batch in batches)


def test_the_pipeline_drains_every_32_windows_and_at_the_end_of_an_epoch():
    plan, drains = schedule(1500, batch_size=10, pipeline=1, epochs=2), [0]
    while span := plan.span(drains[-1]):
        drains.append(span.stop)
    assert drains == [0, 64, 128, 150, 214, 278, 300]


def test_a_partner_runs_no_further_ahead_than_an_epoch_is_long():
    assert schedule(50, batch_size=10, pipeline=100).depth == 4


@pytest.mark.parametrize("rows", [2, 100, 30_000, 3_000_000])
def test_a_partner_accepts_the_defaults(rows):
    plan = schedule(rows).plan()
    assert Schedule.accept(plan, Training(), rows).plan() == plan


@pytest.mark.parametrize(
    ("terms", "change"),
    [
        ({"batch_size": 64}, {"batch_size": 2}),
        ({"pipeline": 0}, {"pipeline": 1}),
        ({"epochs": 3}, {"epochs": 2}),
        ({"learning_rate": 0.01}, {"learning_rate": 0.02}),
        ({}, {"batch_size": 0}),
        ({}, {"pipeline": 10**6}),
        ({}, {"epochs": 0}),
        ({}, {"epochs": 10_000}),
        ({}, {"learning_rate": float("nan")}),
        ({}, {"learning_rate": 1e300}),
        ({"model": "linear"}, {"outputs": 3}),
        ({}, {"roles": bytes(99)}),
        ({}, {"roles": bytes(99) + b"\xff"}),
        ({}, {"roles": b"\0" + b"\2" * 99}),
    ],
)
def test_a_partner_refuses_a_plan_outside_the_terms(terms, change):
    plan = schedule(100, **terms).plan()
    for key, value in change.items():
        setattr(plan, key, value)
    with pytest.raises(ProtocolError):
        Schedule.accept(plan, Training(**terms), 100)
