"""A table that is read in pieces has the rows and the types that it has when read whole, or a piece fails."""

import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

from ninefold.errors import InputError
from ninefold.spec.table import Source, TableOptions
from ninefold.tables.formats import delimited
from ninefold.tables.reader import Reader
from ninefold.tables.survey import Survey, Tally

ROWS = [{"id": f"é{n}", "n": str(n)} for n in range(200)]
TEXT = "id,n\n" + "".join(f"{row['id']},{row['n']}\n" for row in ROWS)


@pytest.fixture(autouse=True, scope="module")
def short_sample():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "_SAMPLE_BYTES", 16)
        yield


def opened(path, **options):
    return Reader(Source(name="t", path=str(path), options=TableOptions(**options)))


def in_pieces(reader, size=200):
    lots, rows, not_data = reader.divide(size, set()), [], 0
    for lot in lots:
        rows += [row for batch in reader.batches(lot) for row in batch.to_pylist()]
        not_data += reader.not_data
    return rows, not_data, len(lots)


@pytest.mark.parametrize(
    ("content", "options", "cut"),
    [
        (TEXT.encode(), {}, True),
        (TEXT.replace("\n", "\r\n").encode("utf-8-sig"), {}, True),
        (f"Report\n\n{TEXT}Total,19900\n".encode(), {"id": "id"}, True),
        (TEXT.replace("é7,", "Total,").replace("é99,", "id,n\né99,").encode(), {"skip_rows": 2}, True),
        (TEXT.encode("cp1252"), {"encoding": "cp1252"}, True),
        ("".join(json.dumps(row) + "\n" for row in ROWS).encode(), {}, True),
        (TEXT.encode("cp1252"), {}, False),
        (TEXT.encode("utf-16"), {}, False),
        (TEXT.replace("\n", "\r").encode(), {}, False),
        (TEXT.encode(), {"skip_footer": 90}, False),
        (gzip.compress(TEXT.encode()), {}, False),
    ],
)
def test_the_pieces_of_a_file_hold_its_rows(tmp_path, content, options, cut):
    (tmp_path / "t").write_bytes(content)
    reader = opened(tmp_path / "t", **options)
    rows, not_data, lots = in_pieces(reader)
    assert (rows, not_data) == ([row for batch in reader.batches() for row in batch.to_pylist()], reader.not_data)
    assert len(rows) >= 110
    assert (lots > 2) == cut


def test_parquet_is_cut_between_its_groups_and_small_files_go_together(tmp_path):
    pq.write_table(pa.Table.from_pylist(ROWS[:150]), tmp_path / "a.parquet", row_group_size=50)
    for number, row in enumerate(ROWS[150:]):
        (tmp_path / f"b{number:02}.csv").write_text(f"id,n\n{row['id']},{row['n']}\n")
    assert in_pieces(opened(tmp_path), 400) == (ROWS, 0, 3 + 2)


@pytest.mark.parametrize(
    "content",
    [
        (TEXT + 'x,"' + "like,a row\n" * 100 + '"\n').encode(),
        TEXT.replace("é", "e" * 90).encode() + "é,1\n".encode("cp1252"),
    ],
    ids=["a cut inside quotes", "an encoding that must be guessed"],
)
def test_a_piece_that_could_be_misread_fails(tmp_path, content):
    (tmp_path / "t.csv").write_bytes(content)
    with pytest.raises(InputError):
        in_pieces(opened(tmp_path / "t.csv"))
    assert sum(map(len, opened(tmp_path / "t.csv").batches())) == 201


CELLS = ["", "1", "0", "007", "1.5", "1,5", "1,234", "$3", "yes", "no", "x", "2024-01-31", "31/01/2024", "01/02/2024"]
columns = st.lists(st.sampled_from(CELLS), min_size=1, max_size=3).flatmap(
    lambda cells: st.lists(st.lists(st.sampled_from(cells), min_size=1, max_size=3), min_size=2, max_size=3)
)


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(columns)
def test_surveys_of_the_pieces_add_up_to_the_type_of_the_whole(tmp_path_factory, pieces):
    path = tmp_path_factory.getbasetemp() / "header.csv"
    path.write_text("x;y\n")
    reader, stored = opened(path), TypeAdapter(list[Tally])
    whole, merged = Survey(reader), Survey(reader)
    for cells in pieces:
        batch = pa.record_batch([[cell or None for cell in cells]] * 2, schema=reader.schema)
        whole.add(batch)
        (alone := Survey(reader)).add(batch)
        merged.merge(stored.validate_json(stored.dump_json(alone.tallies)), len(cells))

    def verdict(survey):
        found = survey.types()["x"]
        return found.name if found.name == "text" else found

    assert verdict(merged) == verdict(whole)
