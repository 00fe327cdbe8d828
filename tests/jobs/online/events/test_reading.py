import datetime
import json

import numpy as np
import orjson
import pytest

from ninefold.jobs.online.events.reading import EventReader
from ninefold.jobs.online.events.shape import StreamShape
from ninefold.spec.table import Source, TableOptions
from ninefold.tables.origin import Origin
from ninefold.tables.stream_sample import StreamSample
from tests.jobs.online.events.streams import OPTIONS, event

EVENTS = [event(number, key=number, user=number % 7 + 10**20, page=f"café-{number % 3}") for number in range(40)]


def reader_of(messages, task="binary", **more):
    options, origin = TableOptions(**{key: one for key, one in (OPTIONS | more).items() if one}), Origin("clicks")
    (sample := StreamSample(Source(name="clicks", path="api://", options=options), [])).add(messages)
    kind = next(iter(options.id_kinds), None)
    return EventReader(StreamShape.of(sample, task, origin, None, None), task, options, kind, origin)


def read(reader, messages):
    return reader.read(messages, list(map(str, range(len(messages)))))


def dumped(values, **how):
    return json.dumps(values, **how).encode()


def iso(seconds, hours=0):
    return datetime.datetime.fromtimestamp(seconds, datetime.timezone(datetime.timedelta(hours=hours))).isoformat()


FORMS = {
    "a byte-order mark": lambda one: b"\xef\xbb\xbf" + dumped(one),
    "UTF-16": lambda one: json.dumps(one, ensure_ascii=False).encode("utf-16"),
    "indented, with CRLF": lambda one: dumped(one, indent=2).replace(b"\n", b"\r\n") + b"\r\n",
    "keys in another order": lambda one: dumped(dict(reversed(one.items()))),
    "keys in capitals, with spaces": lambda one: dumped({f" {key.upper()} ": value for key, value in one.items()}),
    "numbers as text": lambda one: dumped({key: f" {value} " for key, value in one.items()}),
    "whole numbers as floats": lambda one: dumped(one | {key: float(one[key]) for key in ("key", "at", "y")}),
    "prices in dollars": lambda one: dumped(one | {"price": f"${one['price']:.2f}"}),
    "labels as booleans": lambda one: dumped(one | {"y": bool(one["y"])}),
    "labels as words": lambda one: dumped(one | {"y": ["No", "YES"][one["y"]]}),
    "milliseconds": lambda one: dumped(one | {"at": one["at"] * 1000}),
    "nanoseconds": lambda one: dumped(one | {"at": one["at"] * 10**9}),
    "ISO 8601": lambda one: dumped(one | {"at": iso(one["at"]).replace("+00:00", "Z")}),
    "another zone": lambda one: dumped(one | {"at": iso(one["at"], hours=-5)}),
    "decomposed accents": lambda one: dumped(one | {"page": one["page"].replace("é", "e\u0301")}),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("keyed", ["key", None])
def test_every_form_of_an_event_reads_the_same_from_the_start_or_half_way(form, keyed):
    plain, other, more = list(map(dumped, EVENTS)), list(map(FORMS[form], EVENTS)), {"features": ["price", "page"]}
    expected = read(reader_of(plain, event=keyed, **more), plain)
    assert expected["ids"][1].as_py() == "100000000000000000001"
    for first, messages in (other, other), (plain, plain[:20] + other[20:]):
        assert read(reader := reader_of(first, event=keyed, **more), messages).equals(expected)
        assert not reader.skipped + reader.unreadable


def test_a_bad_message_is_counted_and_its_neighbours_are_read():
    reader = reader_of([dumped(one | {"w": 1, "v": [1, 2]}) for one in EVENTS], weight="w", types={"v": "vector"})
    deep = b'{"at": 1, "page": ' + b"[" * 400 + b"]" * 400 + b"}"
    junk = [b"", b"null", b"[1]", b'{"key": ', b"\xff\xfe\xfd", b'{"page": "\\ud800"}', deep, b"[" * 100_000]
    faults = [{"at": None}, {"at": "soon"}, {"at": [1]}, {"y": 7}, {"y": {"a": 1}}, {"w": -1}, {"key": 1e17}]
    kept = [{"price": "ask"}, {"price": float("nan")}, {"price": 10**400}, {"v": ["x"]}, {"user": 1e17}, {"new": 1}]
    changed = [dumped(EVENTS[1] | {"y": None, "key": None} | change) for change in faults + kept]
    table = read(reader, [*junk, *changed, dumped(EVENTS[2])])
    assert reader.skipped == {"not_json": 8, "no_time": 3, "bad_label": 2, "bad_weight": 1, "bad_key": 1}
    assert reader.unreadable == {"price": 2, "v": 1, "user": 1, "key": 1}
    assert table["feature:price"].to_pylist() == [None, None, None, 0.5, 0.5, 0.5, 1]
    assert len(read(reader, junk)) == len(read(reader, [])) == 0


def test_a_vector_of_another_length_is_missing():
    reader = reader_of([dumped(one | {"v": [1, 2]}) for one in EVENTS], types={"v": "vector"})
    table = read(reader, [dumped(event(1, v=[1, 2, 3])), dumped(event(2, v=[3, 4]))])
    assert table["feature:v"].to_pylist() == [None, [3, 4]]
    assert reader.unreadable == {"v": 1}


@pytest.mark.parametrize(
    ("task", "options", "given", "expected"),
    [
        ("binary", {"positive": "Click"}, [{"y": "click"}, {"y": "view"}, {"y": "n/a"}], [1, 0, np.nan]),
        ("multiclass", {}, [{"y": "b"}, {"y": "A"}, {"y": "a"}], [1, 0, 0]),
        ("regression", {}, [{"y": "1,234.5"}, {"y": -2}, {"y": ""}], [1234.5, -2, np.nan]),
        (
            "ctr_cvr",
            {"label": {"click": "y", "conversion": "z"}},
            [{"y": 0}, {"y": 1}, {"y": None, "z": 1}, {"y": None}],
            [0, 1, 2, np.nan],
        ),
    ],
)
def test_labels_of_each_task(task, options, given, expected):
    messages = [orjson.dumps(event(number, **one)) for number, one in enumerate(given)]
    np.testing.assert_array_equal(read(reader_of(messages, task, **options), messages)["labels"], expected)


def test_people_without_an_id_who_do_the_same_are_no_repeats():
    messages = [dumped(event(1))] * 2 + [dumped(event(1, user=None))] * 2
    assert len(set(read(reader_of(messages, event=None), messages)["names"].to_pylist())) == 3
