import numpy as np
import pyarrow as pa
import pytest

from ninefold.learn.features import Encoder


def fit(values, kind, people=None):
    rows = np.arange(len(values))
    people = rows if people is None else people
    return Encoder.fit(pa.table({"x": pa.array(values, kind)}), people.astype(np.uint64), rows)


def encode(encoder, values, kind):
    inputs = encoder.encode(pa.table({"x": pa.array(values, kind)}), len(values))
    return inputs.codes.flatten().tolist(), inputs.numbers.flatten().tolist()


@pytest.mark.parametrize(
    "training",
    [[None] * 9, [7.0] * 9, [np.inf, -np.inf, 1.0], [1.7e308, -1.7e308], [0.0, 5e-324, 1e-323], [np.nan, 1.0, 2.0]],
)
def test_no_number_gives_an_input_out_of_range(training):
    encoder = fit(training, pa.float64())
    codes, ranks = encode(encoder, [*training, None, np.nan, np.inf, -np.inf, 0.0, 1e308], pa.float64())
    assert all(0 <= code < encoder.code_counts[0] for code in codes)
    assert all(-1 <= rank <= 1 for rank in ranks)


def test_a_number_becomes_its_rank_whatever_its_scale():
    values = np.exp(np.linspace(0, 20, 2001))
    _, ranks = encode(fit(values, pa.float64()), values[::500], pa.float64())
    assert ranks == pytest.approx([-1, -0.5, 0, 0.5, 1], abs=0.01)


def test_a_missing_number_differs_from_the_median():
    codes, _ = encode(fit([1.0, 2.0, 3.0], pa.float64()), [2.0, None], pa.float64())
    assert codes[0] != codes[1]


def test_a_column_that_is_mostly_zero_still_tells_its_other_values_apart():
    values = np.concatenate([np.zeros(20_000), np.arange(1.0, 500), [1e9]])
    codes, _ = encode(fit(values, pa.float64()), [0.0, 1.0, 200.0, 400.0], pa.float64())
    assert len(set(codes)) == 4


def test_rare_and_unseen_categories_share_a_code_and_a_missing_one_has_its_own():
    encoder = fit(["a"] * 5 + ["b"] * 3 + ["rare", None], pa.string())
    (a, b, rare, unseen, missing), _ = encode(encoder, ["a", "b", "rare", "unseen", None], pa.string())
    assert rare == unseen
    assert len({a, b, rare, missing}) == 4


def test_a_category_that_names_a_person_is_not_learned_however_many_rows_they_have():
    people = np.arange(100).repeat(50)
    assert fit([f"card-{person}" for person in people], pa.string(), people).categories == {"x": []}


def test_the_encoder_sees_only_the_rows_that_it_is_given():
    table = pa.table({"n": [1.0, 2.0, 99.0, 99.0], "c": ["a", "a", "b", "b"]})
    assert Encoder.fit(table, np.arange(4, dtype=np.uint64), np.arange(2)) == Encoder({"n": [1, 2]}, {"c": ["a"]})


def test_columns_have_separate_rows_of_the_table():
    table = pa.table({"n": [1.0, 2.0, None], "c": ["a", "a", None], "d": ["a", "a", None]})
    encoder = Encoder.fit(table, np.arange(3, dtype=np.uint64), np.arange(3))
    codes = encoder.encode(table, 3).codes
    assert len(codes.unique()) == 3 + 2 + 2
    assert codes.max() < sum(encoder.code_counts)
