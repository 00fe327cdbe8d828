import numpy as np
import orjson
import pyarrow as pa
import pytest

from ninefold.errors import InputError
from ninefold.nn import vocabulary
from ninefold.nn.encoder import Encoder

WORDS = pa.list_(pa.string())


def fit_table(table, people=None, attends=False, **kinds):
    people = (np.arange(len(table)) if people is None else people).astype(np.uint64)
    kinds = {field.name: "category" if field.type == pa.string() else "number" for field in table.schema} | kinds

    def read(name):
        return (
            (table[name][start : start + 1000], people[start : start + 1000]) for start in range(0, len(table), 1000)
        )

    return Encoder.fit(kinds, read, len(table), len(set(people)), attends=attends)


def fit(values, kind, people=None, **kinds):
    return fit_table(pa.table({"x": pa.array(values, kind)}), people, **kinds)


def encode(encoder, values, kind):
    records = encoder.encode(lambda name: pa.chunked_array([values], kind), len(values))
    return records["codes"].flatten().tolist(), records["numbers"].flatten().tolist()


@pytest.mark.parametrize(
    "training",
    [[None] * 9, [7.0] * 9, [np.inf, -np.inf, 1.0], [1.7e308, -1.7e308], [0.0, 5e-324, 1e-323], [np.nan, 1.0, 2.0]],
)
def test_no_number_gives_an_input_out_of_range(training):
    encoder = fit(training, pa.float64())
    codes, ranks = encode(encoder, [*training, None, np.nan, np.inf, -np.inf, 0.0, 1e308], pa.float64())
    assert all(code in encoder.table_rows["x"] for code in codes)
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
    people = np.arange(100).repeat(70)  # some of whom cross from one chunk to the next
    assert not fit([f"card-{person}" for person in people], pa.string(), people).vocabularies["x"].values


def test_columns_have_separate_rows_of_the_table():
    table = pa.table({"n": [1.0, 2.0, None], "c": ["a", "a", None], "d": ["a", "a", None]})
    encoder = fit_table(table)
    codes = encoder.encode(table.column, 3)["codes"]
    assert len(np.unique(codes)) == 3 + 2 + 2
    assert codes.max() < sum(map(len, encoder.table_rows.values()))


def test_of_very_many_values_the_commonest_get_a_row_and_the_others_share_many(monkeypatch):
    monkeypatch.setattr(vocabulary, "MOST_VALUES", 50)
    monkeypatch.setattr(vocabulary, "_MOST_COUNTED", 600)
    values = [f"v{n}" for n in range(50)] * 60 + [f"w{n}" for n in range(200)] * 20 + [f"u{n}" for n in range(3000)]
    encoder = fit(np.random.default_rng(0).permutation(values), pa.string())
    assert sorted(encoder.vocabularies["x"].values.to_pylist()) == sorted(set(values[:50]))
    common, others = (set(encode(encoder, some, pa.string())[0]) for some in (values[:50], values[3000:3200]))
    assert (len(common), common & others) == (50, set())
    assert len(others) > 100
    assert max(common | others) < len(encoder.table_rows["x"])


@pytest.mark.parametrize(("kind", "kept"), [("sequence", ["c", "b"]), ("list", ["a", "b"])])
def test_a_long_sequence_keeps_its_end_and_a_list_its_start(kind, kept):
    encoder = fit([["a", "b"], ["c"]] * 3, WORDS, x=kind)
    code = {item: encode(encoder, [[item]], WORDS)[0][0] for item in "abc"}
    assert encode(encoder, [["a", "b", "c"], None, []], WORDS)[0] == [*map(code.get, kept), 0, 0, 0, 0]


@pytest.mark.parametrize("attends", [True, False])
def test_for_attention_a_sequence_shares_the_codes_of_the_category_whose_values_it_holds(attends):
    table = pa.table({"ad": [*"abab"], "town": [*"xxyy"], "seen": [["a"], ["b"], ["a"], ["b"]]})
    codes = fit_table(table, attends=attends, seen="sequence").encode(table.column, 4)["codes"]
    assert (codes[:, 0] == codes[:, 2]).all() == attends


def test_a_vector_is_standardised_and_must_keep_its_length():
    kind = pa.list_(pa.float32())
    encoder = fit([[0, 5, np.nan], [2, 5, np.nan], None], kind, x="vector")
    assert encode(encoder, [[3, 5, 1], None, [np.inf, None, 0]], kind)[1] == [2, 0, 1, 0, 0, 0, 8, 0, 0]
    with pytest.raises(InputError, match="must all have the same length, 3"):
        encode(encoder, [[1, 2]], kind)


def test_a_stored_encoder_encodes_alike_and_a_grown_one_keeps_every_code():
    encoder = fit([*"aabb"], pa.string())
    stored = Encoder.described(orjson.loads(orjson.dumps(encoder.describe())))
    grown = stored.grown(fit([*"ccccbb"], pa.string()))
    a, b, c = encode(encoder, [*"abc"], pa.string())[0]
    assert encode(stored, [*"abc"], pa.string())[0] == [a, b, c]
    assert encode(grown, [*"abcd"], pa.string())[0] == [a, b, max(a, b) + 1, c]
