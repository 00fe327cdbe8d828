import csv
import datetime as dt
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ninefold.tables.export import parquet_to_csv


@pytest.fixture
def exported(tmp_path):
    def export(columns):
        pq.write_table(pa.table(columns), tmp_path / "in.parquet")
        parquet_to_csv(tmp_path / "in.parquet", tmp_path / "out.csv")
        with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as file:
            return list(csv.reader(file))

    return export


@pytest.mark.parametrize("text", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\tx", "\rx", " =1", "＝1", "-3\n=1", '="a,b"'])
def test_a_formula_is_escaped_in_cells_and_in_the_header(exported, text):
    assert exported({text: [text], "coded": pa.array([text]).dictionary_encode()}) == [
        ["'" + text, "coded"],
        ["'" + text, "'" + text],
    ]


def test_plain_numbers_and_other_text_are_untouched(exported):
    texts = ["-3", "+14155552671", "-1.5e-3", "007", "a=b", 'say "hi", twice', "two\nlines", "客户", ""]
    assert exported({"x": texts}) == [["x"], *([text] for text in texts)]


def test_a_cell_is_quoted_where_a_spreadsheet_might_split_it(exported, tmp_path):
    exported({"id": ["a;=1"], "score": [0.25]})
    assert (tmp_path / "out.csv").read_bytes() == b'id,score\n"a;=1",0.25\n'


def test_every_type_has_a_spelling(exported):
    columns = {
        "int": [-450127198804120017, None],
        "float": pa.array([-0.1, None], pa.float32()),
        "decimal": [Decimal("-1.5"), None],
        "bool": [True, None],
        "date": [dt.date(2024, 2, 29), None],
        "list": [[1, 2], None],
        "bytes": [b"\x00\xff", None],
    }
    assert exported(columns)[1:] == [
        ["-450127198804120017", "-0.1", "-1.5", "true", "2024-02-29", "[1,2]", "00ff"],
        [""] * 7,
    ]


@pytest.mark.parametrize("rows", [0, 20_000])
def test_all_rows_follow_one_header(exported, rows):
    assert exported({"n": pa.array(range(rows), pa.int64())}) == [["n"], *([str(n)] for n in range(rows))]
