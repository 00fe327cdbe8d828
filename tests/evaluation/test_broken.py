"""Which changes of a column are plainly faults, and which a healthy table can have."""

import numpy as np
import pyarrow as pa
import pytest

from ninefold.evaluation.broken import fault_of
from ninefold.evaluation.drift import Distribution, FeatureSample, Values, is_large

ROWS, DAY = 4000, 86_400.0


def values(kind, cells, people=None):
    types = {"category": pa.string(), "list": pa.list_(pa.string()), "vector": pa.list_(pa.float32())}
    column = pa.array(list(cells), (types | {"image": pa.binary()}).get(kind, pa.float64()), from_pandas=True)
    people = np.arange(len(column)) if people is None else people
    return Values(FeatureSample({"x": kind}, lambda name: column, people.astype(np.uint64)), "x")


def draws(seed, rows=ROWS):
    random, n = np.random.default_rng(seed), np.arange(rows)
    return {
        "income": ("number", random.lognormal(10, 1, rows)),
        "balance": ("number", random.normal(size=rows)),
        "age": ("number", random.integers(18, 90, rows).astype(float)),
        "hour": ("number", random.integers(0, 24, rows).astype(float)),
        "rate": ("number", random.integers(60, 360, rows) / 100),
        "count": ("number", random.poisson(0.5, rows).astype(float)),
        "serial": ("number", n.astype(float)),
        "stamp": ("number", 1.7e9 + random.integers(0, 1000, rows) * 60.0),
        "seen": ("date", 1.7e9 + random.integers(0, 300, rows) * DAY),
        "rare": ("number", np.where(random.random(rows) < 0.04, 1.0 + n, np.nan)),
        "flag": ("boolean", random.integers(0, 2, rows).astype(float)),
        "trade": ("category", [f"t{one}" for one in random.integers(0, 8, rows)]),
        "town": ("category", [f"t{one}" for one in random.integers(0, 1000, rows)]),
        "session": ("category", [f"{seed}-{one}" for one in n]),
        "month": ("category", random.choice(["may", "jun", "jul"], rows).tolist()),
        "period": ("category", [f"2025-0{one}" for one in random.integers(1, 9, rows)]),
        "tags": ("list", [[f"t{one}" for one in random.integers(0, 30, row % 4)] for row in n]),
        "taste": ("vector", random.normal(size=(rows, 4)).tolist()),
        "photo": ("image", [bytes(size) for size in random.integers(100, 4000, rows)]),
        "postcode": ("number", random.integers(90_001, 96_162, rows).astype(float)),
        "months": ("number", random.integers(0, 200, rows).astype(float)),
        "day": ("number", random.integers(20260101, 20260131, rows).astype(float)),
    }


TRAINING = {name: Distribution.of(values(*column)) for name, column in draws(0).items()}
LATER = draws(1)


def fault(name, change, rows=ROWS, people=None):
    kind, cells = LATER[name]
    now = values(kind, map(change, cells[:rows]), people)
    return fault_of(TRAINING[name], now, rows if people is None else len(set(people)), whole=True)


@pytest.mark.parametrize("name", sorted(set(TRAINING) - {"rare"}))
def test_a_column_of_any_kind_that_has_gone_empty_is_broken(name):
    assert "is empty in 100% of the rows" in fault(name, lambda cell: None)
    assert fault(name, lambda cell: None, rows=50)
    assert not fault(name, lambda cell: None, rows=10)
    assert not fault(name, lambda cell: None, people=np.arange(ROWS) % 3)


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("tags", lambda cell: [], "is empty"),
        ("trade", str.upper, "almost none of the values"),
        ("town", str.upper, "almost none of the values"),
        ("month", str.title, "almost none of the values"),
        ("postcode", lambda cell: 99_999, "one value"),
        ("month", lambda cell: "5", "almost none of the values"),
        ("tags", lambda cell: [item.upper() for item in cell], "almost none of the values"),
        ("income", lambda cell: cell * 100, "far larger"),
        ("income", lambda cell: cell / 1000, "far smaller"),
        ("balance", lambda cell: cell * 100, "far larger"),
        ("age", lambda cell: cell * 12, "far larger"),
        ("stamp", lambda cell: cell * 1000, "far larger"),
        ("age", lambda cell: cell + 1000, "far outside"),
        ("income", lambda cell: 30_000, "one value"),
        ("balance", lambda cell: 0, "one value"),
        ("age", lambda cell: 0, "one value"),
        ("count", lambda cell: -999, "one value"),
        ("seen", lambda cell: 0, "one value"),
        ("taste", lambda cell: [0.0] * 4, "one value"),
        ("photo", lambda cell: bytes(500), "one value"),
    ],
)
def test_new_values_another_unit_and_a_constant_fill_are_broken(name, change, words):
    assert words in fault(name, change)
    assert not fault(name, change, rows=5)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("rare", lambda cell: None),
        ("seen", lambda cell: cell + 9000 * DAY),
        ("seen", lambda cell: 1.8e9),
        ("stamp", lambda cell: cell + 400 * DAY),
        ("stamp", lambda cell: 1.8e9),
        ("serial", lambda cell: cell + 6 * ROWS),
        ("month", lambda cell: "aug"),
        ("period", lambda cell: "2026-01"),
        ("months", lambda cell: 0),
        ("day", lambda cell: cell - 8900),
        ("hour", lambda cell: 0),
        ("rate", lambda cell: 4.25),
        ("count", lambda cell: 0),
        ("flag", lambda cell: 0),
        ("trade", lambda cell: "t3"),
        ("income", lambda cell: cell * 1.5),
        ("income", lambda cell: cell if cell > 20_000 else None),
    ],
)
def test_one_day_one_segment_or_a_later_time_is_not_broken(name, change):
    assert not fault(name, change)


def test_a_column_that_is_nearly_empty_or_empty_in_a_small_feed_is_broken():
    assert fault("age", lambda cell: cell if cell < 20 else None)
    half_filled = Distribution.of(values("number", [1.0, None] * 500))
    assert fault_of(half_filled, values("number", [None] * 30), 30, whole=True)


def test_the_richest_hundredth_is_not_in_another_unit():
    richest = np.sort(np.random.default_rng(2).lognormal(10, 1, 100 * ROWS))[-ROWS:]
    assert not fault_of(TRAINING["income"], values("number", richest), ROWS, whole=True)


@pytest.mark.parametrize("rows", [1, 3, 20, 100, 400, ROWS])
def test_samples_of_the_same_people_are_neither_broken_nor_far_off(rows):
    for seed in range(12 if rows < ROWS else 2):
        for name, column in draws(seed, rows).items():
            before, now = TRAINING[name], values(*column)
            assert not fault_of(before, now, rows, whole=True), name
            assert name == "serial" or not is_large(before.index(now), len(before.bins.shares), ROWS, rows), name
            assert rows < ROWS or before.index(now) < 0.03, name


def test_rare_categories_are_not_kept():
    assert not TRAINING["session"].bins.known
