import datetime as dt
import uuid
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from ninefold.errors import InputError
from ninefold.tables.features import infer_kind, read_feature, stray_text_warning
from ninefold.tables.hashing import hash_cells, hash_text
from ninefold.tables.ids import read_ids
from ninefold.tables.labels import read_labels, read_splits
from ninefold.tables.numbers import typed_exactly
from ninefold.tables.origin import Origin
from ninefold.tables.snapshot import TEST, TRAIN, VALIDATION

ORIGIN = Origin("customers.csv", "bank")
UUID = uuid.UUID(int=7)


def table(values):
    return pa.table({"x": values})


@pytest.mark.parametrize(
    ("values", "ids"),
    [
        (["007", "7", "Ab", "ab", "1.0", "a b"], ["007", "7", "Ab", "ab", "1.0", "a b"]),
        ([" 1 ", "\t2\r", "\u00a03\u3000"], ["1", "2", "3"]),
        (["Jose\u0301", "Jos\u00e9", None], ["Jos\u00e9", "Jos\u00e9", None]),
        (["", " ", "NULL", " NaN", "N/A", "\\N", None], [None] * 7),
        (["NA", "Nan", "Null", "None"], ["NA", "Nan", "Null", "None"]),
        ([450127198804120017, -3, None], ["450127198804120017", "-3", None]),
        ([7.0, 1e15, 2.5, float("nan"), None], ["7", "1000000000000000", "2.5", None, None]),
        (pa.array([16777215.0], pa.float32()), ["16777215"]),
        ([Decimal("100.00"), Decimal("12345678901234567890123")], ["100", "12345678901234567890123"]),
        (pa.array([" a", "NULL"]).dictionary_encode(), ["a", None]),
        (pa.array([UUID.bytes, None], pa.uuid()), [str(UUID), None]),
    ],
)
def test_ids_are_text(values, ids):
    assert read_ids(table(values), "x", ORIGIN).to_pylist() == ids


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ([1.0, 450127198804120017.0], "too long to keep all their digits, on row 2"),
        (pa.array([2.0**24], pa.float32()), "too long"),
        ([[1]], "cannot be an ID"),
    ],
)
def test_a_column_that_cannot_hold_ids_is_refused(values, words):
    with pytest.raises(InputError, match=words):
        read_ids(table(values), "x", ORIGIN)


@pytest.mark.parametrize(
    ("values", "kind", "read"),
    [
        (["1", " -2.5 ", "+3", ".5", "6.", "1E3", "0", "0.1"], "number", [1, -2.5, 3, 0.5, 6, 1000, 0, 0.1]),
        (["1", "", "NULL", "nan", "NA", "n/a", "\\N", "#N/A", "None", "?"], "number", [1] + [None] * 9),
        (["1", "inf", "-Infinity", "1e999"], "number", [1, None, None, None]),
        (["1", "2", "x"], "category", ["1", "2", "x"]),
        (["10115", "01067"], "category", ["10115", "01067"]),
        (["0x10", "1_000", "١"], "category", ["0x10", "1_000", "١"]),
        ([" red ", "None", "", "NULL", "e\u0301"], "category", ["red", "None", None, None, "\u00e9"]),
        (["", "NULL"], "category", [None, None]),
        (pa.nulls(1), "category", [None]),
        ([1, None, 2**63 - 1], "number", [1, None, 2.0**63]),
        (pa.array([0.1, float("nan")], pa.float32()), "number", [0.1, None]),
        (np.array([0.5], np.float16), "number", [0.5]),
        ([Decimal("1.10"), None], "number", [1.1, None]),
        ([dt.timedelta(seconds=1.5), None], "number", [1.5, None]),
        ([True, False, None], "category", ["true", "false", None]),
        ([dt.date(2024, 2, 29)], "category", ["2024-02-29"]),
        ([dt.datetime(2024, 2, 29, 10, 0, 30, tzinfo=dt.UTC)], "category", ["2024-02-29 10:00:30"]),
        (pa.array(["1", "2"]).dictionary_encode(), "category", ["1", "2"]),
    ],
)
def test_a_feature_takes_its_kind_from_its_values(values, kind, read):
    assert infer_kind(table(values)["x"]) == kind
    feature = read_feature(table(values), "x", kind, ORIGIN)
    assert feature.type == (pa.float64() if kind == "number" else pa.string())
    assert feature.to_pylist() == read


@pytest.mark.parametrize(
    ("values", "kind", "read"),
    [
        (["007", ""], "number", [7, None]),
        ([True, False], "number", [1, 0]),
        (pa.nulls(1), "number", [None]),
        (["1", "1.50"], "category", ["1", "1.50"]),
        ([1.0, 1.5, float("nan"), None], "category", ["1", "1.5", None, None]),
        ([1, 2], "category", ["1", "2"]),
    ],
)
def test_a_given_kind_overrides_the_values(values, kind, read):
    assert read_feature(table(values), "x", kind, ORIGIN).to_pylist() == read


def test_text_in_a_number_is_refused_by_its_row():
    with pytest.raises(InputError, match=r"not a number on 2 rows, first on row 2.*`types`") as caught:
        read_feature(table(["1", "secret", "secret"]), "x", "number", ORIGIN)
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize("values", [[[1, 2]], [b"raw"], [{"a": 1}]])
def test_lists_bytes_and_structures_are_no_features(values):
    with pytest.raises(InputError, match=r"cannot be a feature.*`ignore`"):
        read_feature(table(values), "x", infer_kind(table(values)["x"]), ORIGIN)


def test_one_word_at_the_end_makes_a_category_and_a_warning():
    late = table(pa.chunked_array([["1"] * 99, ["many"]]))
    assert infer_kind(late["x"]) == "category"
    assert "on row 100" in stray_text_warning(late, "x", ORIGIN)
    assert stray_text_warning(table(["1", "a", "b"]), "x", ORIGIN) is None


@pytest.mark.parametrize(
    ("values", "typed"),
    [
        (["450127198804120017", "-3", "", "NULL"], [450127198804120017, -3, None, None]),
        (["1.50", "2", "0.30000000000000004", "1.000000000000000056e-01"], [1.5, 2.0, 0.1 + 0.2, 0.1]),
        (["007", "8"], None),
        (["+14155552671"], None),
        (["123456789012345678901"], None),
        (["9007199254740993", "0.5"], None),
        (["0.12345678901234567891"], None),
        (["1e999"], None),
        (["1e-999"], None),
        ([" a ", "NA", "N/A"], None),
    ],
)
def test_text_is_typed_only_where_nothing_is_lost(values, typed):
    assert typed_exactly(pa.chunked_array([values])) == pa.chunked_array([typed or values])


@pytest.mark.parametrize(
    ("values", "positive"),
    [
        (["1", "0", ""], None),
        (["1.0", "0.0", "NaN"], None),
        (["Yes", " no", "NA"], None),
        (["TRUE", "false", "NULL"], None),
        ([True, False, None], None),
        ([1.0, 0.0, float("nan")], None),
        (["Churned", "none", ""], "churned"),
        (["+1", "-1", ""], "1"),
        (["0", "1", ""], "0"),
    ],
)
def test_a_label_is_one_zero_or_missing(values, positive):
    labels = read_labels(table(values), "x", positive, ORIGIN)
    np.testing.assert_array_equal(labels, np.array([1, 0, np.nan], np.float32), strict=True)


@pytest.mark.parametrize(
    ("values", "positive", "words"),
    [
        (["secret", "SECRET", ""], None, "only one class"),
        (["", ""], None, "empty on every row"),
        (["0", "1", "secret"], None, "has 3 classes"),
        (["0", "1", "secret"], "1", "has 3 classes"),
        (["secret", "other"], None, r"Set `positive` under \[parties.bank\]"),
        (["yes", "0"], None, "Set `positive`"),
        (["secret", "other"], "third", "never has the value of `positive`"),
        ([[0], [1]], None, "cannot be a label"),
    ],
)
def test_a_label_that_is_not_binary_is_refused_without_quoting_it(values, positive, words):
    with pytest.raises(InputError, match=words) as caught:
        read_labels(table(values), "x", positive, ORIGIN)
    assert "secret" not in str(caught.value).lower()


def test_a_split_names_each_labelled_row():
    labels = np.array([0, 1, 0, np.nan], np.float32)
    splits = read_splits(table(["train", " Val", "TEST", ""]), "x", labels, ORIGIN)
    assert splits.dtype == np.int8
    assert splits[:3].tolist() == [TRAIN, VALIDATION, TEST]
    with pytest.raises(InputError, match="not train, val or test on 2 rows, first on row 2"):
        read_splits(table(["train", "dev", "", ""]), "x", labels, ORIGIN)
    with pytest.raises(InputError, match="marks no labelled row as train"):
        read_splits(table(["test", "val", "test", "train"]), "x", labels, ORIGIN)


def test_the_hash_that_aligns_parties_is_sha_256():
    assert hash_text(pa.chunked_array([["abc"]])).tolist() == [0xBA7816BF8F01CFEA]


def test_cells_hash_by_value_whatever_their_type():
    def hashes(values):
        return hash_cells(pa.chunked_array([values])).tolist()

    assert hashes(["1.0", "-0.0", ""]) == hashes([1, 0, None]) == hashes([1.0, 0.0, float("nan")])
    assert hashes(["true", ""]) == hashes([True, None])
    assert hashes([str(2**60), str(2**60 + 1)]) == hashes([2**60, 2**60 + 1])
    assert len(set(hashes([2**60, 2**60 + 1]))) == len(set(hashes([[1], [2]]))) == 2
