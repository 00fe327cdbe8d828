import csv
import gzip
import io
import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ninefold.errors import InputError
from ninefold.spec.table import Source, TableOptions
from ninefold.tables import delimited
from ninefold.tables.fingerprint import fingerprint
from ninefold.tables.reader import Reader, check

CLEAN = b"id,town\n007,Oslo\n8,Rome\n"


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "customers.csv"
        if isinstance(content, bytes):
            path.write_bytes(content)
        else:
            pq.write_table(content, path)
        return str(path)

    return save


SAME_TABLE = {
    "clean": CLEAN,
    "no last line end": CLEAN.rstrip(),
    "bom and crlf": b"\xef\xbb\xbf" + CLEAN.replace(b"\n", b"\r\n"),
    "cr": CLEAN.replace(b"\n", b"\r"),
    "all quoted": b'\xef\xbb\xbf"id","town"\n"007","Oslo"\n"8","Rome"\n',
    "blank lines": b"\n \nid,town\n\n007,Oslo\n  \n,\n8,Rome\n\n\t\n",
    "blank lines after a bom": b"\xef\xbb\xbf\r\n\r\nid,town\r\n\r\n007,Oslo\r\n8,Rome\r\n",
    "unnamed columns": b",id,town,\n0,007,Oslo,\n1,8,Rome,\n",
    "gzip": gzip.compress(CLEAN),
    "gzip in two members": gzip.compress(CLEAN[:12]) + gzip.compress(CLEAN[12:]),
    "parquet": pa.table({"id": ["007", "8"], "town": pa.array(["Oslo", "Rome"], pa.large_string())}),
    "parquet with an index": pa.table({"id": ["007", "8"], "town": ["Oslo", "Rome"], "__index_level_0__": [4, 2]}),
}


@pytest.mark.parametrize("content", SAME_TABLE.values(), ids=SAME_TABLE)
def test_every_way_to_save_a_table_reads_alike(saved, content):
    assert Reader(saved(content)).read() == pa.table({"id": ["007", "8"], "town": ["Oslo", "Rome"]})


cells = st.text('a0 ,"\n\r客', max_size=5)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.lists(st.tuples(cells, cells), max_size=6), st.sampled_from(["\n", "\r\n", "\r"]))
def test_quoted_cells_survive(tmp_path_factory, rows, line_end):
    rows = [(first, f"id{number}", last) for number, (first, last) in enumerate(rows)]
    header, text = ["a,\nb", "id", 'c"'], io.StringIO()
    csv.writer(text, lineterminator=line_end, quoting=csv.QUOTE_ALL).writerows([header, *rows])
    path = tmp_path_factory.getbasetemp() / "quoted.csv"
    path.write_bytes(text.getvalue().encode())
    assert Reader(str(path)).read().to_pylist() == [dict(zip(header, row, strict=True)) for row in rows]


@pytest.mark.parametrize("content", [b"id,town", b"id,town\n", b"id,town\n\n\n"])
def test_a_header_alone_is_a_table_of_no_rows(saved, content):
    assert Reader(saved(content)).read().to_pydict() == {"id": [], "town": []}


@pytest.mark.parametrize("oddity", [b"", b" \n", b'x,"two\nlines"\n', b"x," + b"long" * 99 + b"\n"])
def test_a_long_file_streams_every_row_once_whichever_parser_ends_it(saved, monkeypatch, oddity):
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 64)
    rows = [b"%d,note\n,\n" % number for number in range(100)]
    batches = list(Reader(saved(b"".join([b",\nid,note\n", *rows[:70], oddity, *rows[70:]]))).batches())
    ids = pa.Table.from_batches(batches)["id"].to_pylist()
    assert len(batches) > 5
    assert ids == [*map(str, range(70)), *["x"] * oddity.count(b"x"), *map(str, range(70, 100))]


def test_views_of_text_are_read_as_plain_text(saved):
    view = pa.string_view()
    table = pa.table({"id": pa.array(["a"], view), "tags": pa.array([["b"]], pa.list_(view))})
    assert Reader(saved(table)).read().take([0, 0]).to_pydict() == {"id": ["a", "a"], "tags": [["b"], ["b"]]}


def test_a_column_may_be_named_like_the_mark_of_parquet(saved):
    assert Reader(saved(b"PAR1,PAR2\n1,2\n")).columns == ["PAR1", "PAR2"]


FAULTS = {
    "no bytes": (b"", "customers.csv is empty"),
    "only blank lines": (b"\xef\xbb\xbf\n \n", "customers.csv is empty"),
    "no names": (pa.table({"": ["secret"]}), "names no column"),
    "repeated name": (b"id,age,age\nsecret,1,2\n", 'has 2 columns named "age"'),
    "short row": (b"id,age\n1,2\nsecret\n", "line 3, has 1 cell where the header has 2"),
    "long row": (b'id,age\n\n"1\n1",2\nsecret,2,3\n', "line 5, has 3 cells where the header has 2"),
    "open quote": (b'id,note\n1,ok\n2,"secret\n3,lost\n', "line 3, has a quoted cell"),
    "two stray quotes": (b'id,note\n1,"secret\n2,lost\n3,"again\n', "line 2, has a quoted cell"),
    "latin-1": (b"id,town\n1,Oslo\nsecret,K\xf6ln\n", "line 3, is not UTF-8"),
    "latin-1 in a short row": (b"id,town\nsecret\xf6\n", "line 2, is not UTF-8"),
    "utf-16": ("id,town\nsecret,1\n".encode("utf-16-le"), "line 1, is not UTF-8"),
    "cut gzip": (gzip.compress(b"id\n" + b"".join(b"secret%d\n" % n for n in range(9000)))[:-99], "cut short"),
    "cut parquet": (b"PAR1\x15\x04secret", "damaged or cut short"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("content", "words"), FAULTS.values(), ids=FAULTS)
def test_a_faulty_file_is_refused_without_quoting_a_cell(saved, content, words):
    with pytest.raises(InputError, match=words) as caught:
        Reader(saved(content)).read()
    assert "secret" not in str(caught.value)
    assert caught.value.__context__ is None or caught.value.__suppress_context__


def test_a_path_that_is_no_file_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"absent\.csv does not exist"):
        Reader(str(tmp_path / "absent.csv"))
    with pytest.raises(InputError, match="is not a file"):
        Reader(str(tmp_path))


@pytest.mark.parametrize("later", [CLEAN + b"9,Bern\n", CLEAN + b"9"], ids=["whole", "half written"])
def test_a_file_that_changes_while_it_is_read_is_refused(saved, later):
    reader = Reader(saved(CLEAN))
    saved(later)
    with pytest.raises(InputError, match="changed while it was being read"):
        reader.read()


def test_a_fingerprint_follows_size_and_time(saved):
    path = saved(CLEAN)
    os.utime(path, ns=(1, 1))
    first = fingerprint(path)
    assert fingerprint(path) == first
    os.utime(path, ns=(1, 2 * 10**9))
    assert fingerprint(path) != first
    os.utime(saved(CLEAN + b"\n"), ns=(1, 1))
    assert fingerprint(path) != first


def test_a_fingerprint_loads_no_arrow():
    code = "import sys, ninefold.tables.fingerprint; sys.exit('pyarrow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def source(path, **options):
    return Source(name="customers", path=path, options=TableOptions(**options))


def test_check_reads_only_the_header(saved):
    assert check(source(saved(b"id,age,y\nshort\n"), id="id", label="y", ignore=["age"])) == ["id", "age", "y"]


def test_check_lists_the_columns_and_the_key_to_set(saved):
    with pytest.raises(InputError) as caught:
        check(source(saved(b"Customer No,age\n"), id="customer_id"), "bank")
    assert str(caught.value) == (
        'customers.csv has no column "customer_id". Its columns are: Customer No, age. Set `id` under [parties.bank].'
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"label": "z"}, 'no column "z".*Set `label`.$'),
        ({"split": "z"}, 'no column "z".*`split`'),
        ({"features": ["age", "z"]}, 'no column "z".*`features`'),
        ({"ignore": ["z"]}, 'no column "z".*`ignore`'),
        ({"types": {"z": "number"}}, 'no column "z".*`types`'),
        ({"label": "y", "features": ["y"]}, "both `label` and `features`"),
        ({"id": "id", "features": ["id"]}, "both `id` and `features`"),
        ({"id": "y", "label": "y"}, "both `id` and `label`"),
    ],
)
def test_check_refuses_options_that_do_not_fit_the_header(saved, options, words):
    with pytest.raises(InputError, match=words):
        check(source(saved(b"id,age,y\n"), **options))


def test_another_separator_is_pointed_out(saved):
    with pytest.raises(InputError, match="Only commas separate columns"):
        check(source(saved(b"id;age\n"), id="id"))
