import gzip
import json

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from ninefold.errors import InputError
from ninefold.tables import limits
from tests.support.saving import cells_of, reader_of
from tests.tables.test_reader import zipped

NAMES = [f"c{number}" for number in range(limits.MOST_COLUMNS + 1)]
LONG = limits.LONGEST_CELL + 1


def far_corner(path):
    book = openpyxl.Workbook()
    book.active["A1"] = book.active["XFD1048576"] = "id"
    with path.open("wb") as file:
        book.save(file)


def one_value_many_times(path):
    column = pa.DictionaryArray.from_arrays(np.zeros(100_000, np.int32), ["x" * 1_000_000])
    pq.write_table(pa.table({"id": column}), path, store_schema=False)


def repeated(text, mebibytes):
    return gzip.compress(text * ((1 << 20) // len(text))) * mebibytes


BEYOND = {
    "columns of csv": (lambda: ",".join(NAMES), "over 20,000 columns"),
    "columns of json": (lambda: json.dumps(dict.fromkeys(NAMES)), "over 20,000 columns"),
    "columns of parquet": (lambda: pa.table({name: pa.nulls(0) for name in NAMES}), "over 20,000 columns"),
    "a cell of csv": (lambda: "id\n1\n" + "x" * LONG, "line 3.* a cell of over 16 MiB"),
    "a cell of json": (lambda: json.dumps({"id": "x" * LONG}), "a cell of over 16 MiB"),
    "a cell of parquet": (lambda: pa.table({"id": ["x" * LONG]}), "a cell of over 16 MiB"),
    "an endless line": (lambda: repeated(b"x", 5000), "a line of over 64 MiB"),
    "endless rows": (
        lambda: gzip.compress(b"id\n") + repeated(b"1" * 63 + b"\n", 1) + repeated(b"1" * 3 + b"\n", 5000),
        "500 times",
    ),
    "a dictionary": (lambda: one_value_many_times, "500 times"),
    "a workbook": (lambda: zipped("xl/sharedStrings.xml", bytes(30 << 20)), "500 times"),
    "a sheet": (lambda: far_corner, "over 100,000,000 cells"),
}


@pytest.mark.slow
@pytest.mark.parametrize(("content", "words"), BEYOND.values(), ids=BEYOND)
def test_a_file_beyond_a_limit_is_refused_by_name(saved, monkeypatch, content, words):
    if words == "500 times":
        monkeypatch.setattr(limits, "FREE_EXPANSION", 1 << 20)
    with pytest.raises(InputError, match=words):
        for _ in reader_of(saved(content())).batches():
            pass


def test_a_file_at_the_limits_is_read(saved):
    assert len(reader_of(saved(",".join(NAMES[:-1]))).columns) == limits.MOST_COLUMNS
    assert len(cells_of(saved("id\n" + "x" * limits.LONGEST_CELL))["id"][0]) == limits.LONGEST_CELL
