"""Whatever is saved, in whichever way, is what is read."""

import contextlib
import csv
import datetime as dt
from decimal import Decimal
from unittest import mock

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from ninefold.errors import InputError
from ninefold.spec.column_names import fold
from ninefold.tables.formats import lines
from tests.support.saving import WAYS, Csv, cells_of, features_of

seeded = settings(derandomize=True, deadline=None, max_examples=100, database=None)
FIRST = {"id": "c-0", "amount": 1234.5, "count": 7, "day": dt.date(2024, 1, 31), "ok": True, "town": 'Zürich, "Süd"'}
"""Settles the decimal mark and the order of dates, as some row of a real table does."""

row = st.fixed_dictionaries(
    {
        "id": st.from_regex(r"[0-9]{1,3}", fullmatch=True),
        "amount": st.none() | st.decimals(-(10**9), 10**9, places=3).map(float),
        "count": st.none() | st.integers(-(10**12), 10**12),
        "day": st.none() | st.dates(dt.date(1901, 1, 1), dt.date(2100, 1, 1)),
        "ok": st.none() | st.booleans(),
        "town": st.none() | st.text("ab é,;|", max_size=6).map(lambda text: f"x{text}x"),
    }
)


def as_a_model_sees(value):
    return (value - dt.date(1970, 1, 1)).total_seconds() if isinstance(value, dt.date) else value


@pytest.mark.slow
@seeded
@given(st.lists(row, min_size=3, max_size=8), st.sampled_from(sorted(WAYS)))
def test_values_survive_every_way_of_saving(saved, rows, way):
    assume(way != "gbk")  # which cannot be told from Windows-1252 by two accents
    rows = [FIRST, *({name: row[name] for name in FIRST} for row in rows)]
    read = features_of(saved(lambda path: WAYS[way](rows, path)), id="id")
    assert {fold(name): cells for name, cells in read.items()} == {
        name: [as_a_model_sees(row[name]) for row in rows] for name in FIRST
    }


cell = st.text("a0 ,;\t|'\"\n\r\\客", max_size=6).map(lambda text: f"<{text}>")


@seeded
@given(
    st.lists(st.tuples(cell, cell), min_size=1, max_size=12),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
    st.sampled_from([4, 6, 18, 64, 1 << 20]),
)
def test_any_text_survives_wherever_the_blocks_end(saved, pairs, separator, line_end, encoding, quoting, block):
    assume(quoting == csv.QUOTE_ALL or line_end == "\r\n")  # or the writer leaves some line ends unquoted
    rows = [{"before": first, "id": f"{number:03}", "after": last} for number, (first, last) in enumerate(pairs)]
    way = Csv(separator, line_end, encoding, {"quoting": quoting})
    with mock.patch.object(lines, "BLOCK_BYTES", block):
        assert cells_of(saved(lambda path: way(rows, path)), id="id") == {
            key: [r[key] for r in rows] for key in rows[0]
        }


@seeded
@given(st.lists(st.decimals(-(10**6), 10**6, places=4), min_size=1, max_size=5))
def test_a_percentage_is_exactly_its_fraction(saved, shares):
    text = "".join(f"{share * Decimal(100):f} %\n" for share in shares)
    assert features_of(saved("share\n" + text)) == {"share": [float(share) for share in shares]}


@seeded
@given(
    st.sampled_from(sorted(set(WAYS) - {"a folder of mixed parts"})),
    st.floats(0, 1),
    st.integers(0, 20),
    st.binary(max_size=4),
)
def test_a_damaged_file_is_read_or_refused_and_never_crashes(saved, way, place, lost, added):
    path = saved(lambda path: WAYS[way]([FIRST] * 3, path))
    content = path.read_bytes()
    start = int(place * len(content))
    path.write_bytes(content[:start] + added + content[start + lost :])
    with contextlib.suppress(InputError):
        assert len({len(cells) for cells in features_of(path, id="id").values()}) == 1
