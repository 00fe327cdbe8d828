"""A match in many parts gives what a match in one does, and an interrupted one goes on where it was."""

import asyncio
import collections
import contextlib
import random
from unittest import mock

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ninefold.errors import InputError, ProtocolError, TemporaryError
from ninefold.jobs.match import attribution, counting, partitioning, reading, spill
from ninefold.jobs.match.order import Sort
from ninefold.psi import protocols
from ninefold.psi.vole import buckets
from ninefold.stage.subtasks import Subtask
from ninefold.tables.formats import delimited, lines
from ninefold.v1.crew_pb2 import ChoreNote
from ninefold.v1.psi_pb2 import IdCount, MatchPlan
from tests.psi.talk import Faulty
from tests.support.steps import Wires

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def small(rows=8, ids=8, bits=8, lot=100):
    """With `rows` to a party's own parts, and `ids` to those that are matched."""
    tiny = {name: protocol._replace(part_ids=ids) for name, protocol in protocols.PROTOCOLS.items()}
    with (
        mock.patch.dict(protocols.PROTOCOLS, tiny),
        mock.patch.object(spill, "CHUNK_ROWS", rows),
        mock.patch.object(partitioning, "MOST_BITS_A_PASS", bits),
        mock.patch.object(reading, "LOT_BYTES", lot),
        mock.patch.object(lines, "BLOCK_BYTES", 64),
        mock.patch.object(delimited, "_SAMPLE_BYTES", 16),
        mock.patch.object(buckets, "BUCKET_IDS", 4),
        mock.patch.object(attribution, "FEWEST_ROWS", 1),
        mock.patch.object(counting, "TAGS_A_RANGE", 8),
    ):
        yield


def party(numbers, **options):
    return {"data": "id,n\n" + "".join(f"p{one},{n}\n" for n, one in enumerate(numbers)), "id": "id", **options}


def kinds_of(run, name):
    return collections.Counter(order.kind for who, order in run.subtasks if who == name)


def assert_plain_join(run, ours, theirs):
    bank, agency = run.matched("bank").to_pydict(), run.matched("agency").to_pydict()
    assert bank["id"] == agency["id"]
    expected = [(n, m) for n, one in enumerate(ours) for m, other in enumerate(theirs) if one == other]
    assert sorted(zip(bank["n"], agency["n"], strict=True)) == expected


numbers = st.integers(0, 40)


@pytest.mark.parametrize(("protocol", "examples"), [("ecdh", 15), pytest.param("vole", 3, marks=pytest.mark.slow)])
def test_any_division_gives_the_plain_join(job, protocol, examples):
    @settings(derandomize=True, deadline=None, max_examples=examples, database=None)
    @given(st.lists(numbers, min_size=9, max_size=40), st.lists(numbers, unique=True), st.sampled_from([3, 64]))
    def holds(ours, theirs, rows):
        run = job(party(ours), party(theirs), match={"protocol": protocol})
        with small(rows, ids=16 if protocol == "vole" else 4):
            asyncio.run(run.match())
        assert_plain_join(run, ours, theirs)

    holds()


@pytest.mark.parametrize("protocol", ["ecdh", pytest.param("vole", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("ours", "theirs"), [(0, 0), (0, 9), (9, 0), (1, 1), (7, 8), (8, 8), (9, 8), (15, 16), (16, 17), (1, 33), (33, 1)]
)
async def test_no_id_is_lost_at_the_edge_of_a_part(job, protocol, ours, theirs):
    run = job(party(range(ours)), party(range(theirs)), match={"protocol": protocol})
    with small():
        await run.match()
    assert_plain_join(run, range(ours), range(theirs))
    assert kinds_of(run, "bank")["Pair"] == {0: 1, 1: 1, 8: 1, 9: 2, 16: 2, 17: 4, 33: 8}[max(ours, theirs)]


def events(seed, count):
    choose = random.Random(seed).choice
    rows = [
        [
            choose(["", *range(25)]),
            choose(["", *"abcdefghijklmnopqrstuvw"]),
            choose(["", *range(9)]),
            choose(["1.5", "2", ""]),
            choose(["cook", '"poet,\nlaureate"']),
            choose(["yes", "no", ""]),
        ]
        for _ in range(count)
    ]
    return "a,b,at,x,job,y\n" + "".join(",".join(map(str, row)) + "\n" for row in rows)


def everything(run):
    found = []
    for name in run.terms.parties:
        outcome = run.outcomes[name]["match"]
        report = {
            key: value for key, value in outcome.report.get("match", {}).items() if key not in ("seconds", "bytes_sent")
        }
        found.append((report, outcome.report["data"], outcome.features, outcome.warnings))
        found += [run.matched(name).to_pydict()] if outcome.results else []
        if outcome.rows:
            snapshot = run.snapshot(name)
            found.append((snapshot.matched, repr(snapshot.as_table().to_pydict())))
    return found


KINDS = {"id": {"x": "a", "y": "b"}, "label": "y", "time": "at", "duplicates": "last"}
JOBS = {
    "one kind": {"match": {"keys": ["x"]}, "train": {}},
    "two kinds": {"match": {"keys": ["y", "x"]}, "train": {}},
    "a window": {"match": {"keys": ["x", "y"], "window": "3s"}, "train": {}},
    "negatives": {"match": {"keys": ["x", "y"], "window": "3s", "negatives": True}, "train": {}},
    "a count": {"match": {"keys": ["y"], "count_only": True}},
    "alone": {"train": {}},
}


@pytest.mark.parametrize("steps", JOBS.values(), ids=JOBS)
async def test_no_size_of_part_and_no_number_of_workers_changes_a_result(job, steps):
    results = []
    for sizes, helpers in (
        (None, (1, 1)),
        ({"rows": 10, "ids": 64, "bits": 1}, (3, 1)),
        ({"rows": 64, "ids": 4}, (1, 4)),
    ):
        parties = [KINDS | {"data": events(seed, 70)} for seed in range(2 if "match" in steps else 1)]
        run = job(*parties, **steps)
        run.helpers = dict(zip(("bank", "agency"), helpers, strict=True))
        with small(**sizes) if sizes else contextlib.nullcontext():
            await run.match()
        results.append(everything(run))
    assert results[1:] == results[:-1]


async def test_lists_vectors_images_and_text_stay_with_their_rows_and_at_home(job):
    def table(people):
        return pa.table(
            {
                "id": [f"p{one}" for one in people],
                "review": [f"a long review by number {one}" for one in people],
                "basket": [[f"article-{one}"] * (one % 3) for one in people],
                "vector": pa.array([[one + 0.123, 7.0] for one in people], pa.list_(pa.float64(), 2)),
                "image": [{"bytes": b"\x89PNG" + bytes([one]) * 500, "path": f"{one}.png"} for one in people],
                "owner": pa.StructArray.from_arrays(
                    [pa.array([bytes([one]) * 16 for one in people], pa.uuid())], ["key"]
                ),
                "tier": pa.array([f"tier-{one % 2}" for one in people]).dictionary_encode(),
            }
        )

    ours, theirs = table([*range(30), 20, 21]), table([*range(15, 50), 15])
    run = job({"data": ours, "id": "id"}, {"data": theirs, "id": "id"}, match={})
    with small():
        await run.match()
    expected = table([int(one[1:]) for one in run.matched("bank")["id"].to_pylist()])
    assert len(expected) == 17
    for name in run.terms.parties:
        assert run.matched(name).to_pylist() == expected.to_pylist()
        assert run.matched(name).schema.types == pa.parquet.read_schema(run.terms.data(name)).types
    transcript = b"".join(payload for _, _, payload in run.wires.transcript)
    vector = pa.array([20.123]).buffers()[1].to_pybytes()
    assert not [secret for secret in (b"review", b"article", b"\x89PNG", b"tier-", vector) if secret in transcript]


async def test_wide_rows_make_more_parts_at_home_and_none_on_the_link(job, monkeypatch):
    monkeypatch.setattr(spill, "CHUNK_BYTES", 20_000)
    wide = pa.table({"id": [f"p{one}" for one in range(40)], "image": [bytes([one]) * 3000 for one in range(40)]})
    run = job({"data": wide, "id": "id"}, party(range(40)), match={})
    await run.match()
    assert [kinds_of(run, "bank")[kind] for kind in ("Sort", "Pair")] == [8, 1]
    assert run.matched("bank")["id"] == run.matched("agency")["id"]


@pytest.mark.parametrize(
    ("row", "options", "words"),
    [
        ("p,1,2", {}, "line 92, has 3 cells"),
        ('"p,1', {}, "line 92, has a quoted cell"),
        ("1.2E+17,1", {}, "scientific notation.*first on row 91"),
        ("p,x", {"types": {"n": "number"}}, "not a number on at least 1 row, first on row 91"),
        ("p0,7\np1,7", {}, r"repeats 2 IDs on rows that differ \(4 rows, first row 1\)"),
    ],
)
async def test_a_fault_in_a_late_part_is_placed_in_the_whole_file_before_anything_is_sent(job, row, options, words):
    agency = party(range(90), **options)
    agency["data"] += row + "\n" + "".join(f"q{n},1\n" for n in range(40))
    run = job({"data": "id,y\np1,0\np2,1\n", "id": "id", "label": "y"}, agency, train={})
    with small(), pytest.raises(InputError, match=words):
        await run.match()
    assert "agency" not in {sender for sender, _, _ in run.wires.transcript}


def failing(run, error, strikes):
    """Makes the subtasks fail of which `strikes(party, kind, number)` says so."""
    carry_out, started = run.carry_out, collections.Counter()

    async def carry_out_or_fail(order, step):
        started[step.party, order.kind] += 1
        if strikes(step.party, order.kind, started[step.party, order.kind]):
            await asyncio.sleep(0)
            raise error
        await carry_out(order, step)

    return mock.patch.object(run, "carry_out", carry_out_or_fail)


SUBTASKS = ["Read", "Partition", "Sort", "Pair", "Write", "Assemble"]


class Killed(Exception):
    pass


@pytest.mark.parametrize("victim", ["bank", "agency"])
@pytest.mark.parametrize("kind", SUBTASKS)
async def test_a_new_attempt_repeats_no_finished_subtask(job, victim, kind):
    ours, theirs = [*range(50), 30], range(20, 70)
    run = job(party(ours), party(theirs), match={})
    with small(16, 16, lot=50):
        with (
            failing(run, Killed(), lambda *subtask: subtask == (victim, kind, 1 + (kind != "Assemble"))),
            pytest.raises(Killed),
        ):
            await run.match()
        await run.match()
    assert_plain_join(run, ours, theirs)
    names = collections.Counter((who, Subtask.model_validate_json(order.arguments).name) for who, order in run.subtasks)
    repeated = [name for name, count in names.items() if count > 1]
    assert all("/paired/" in name for _, name in repeated)  # which one party had finished, and the other had not
    assert len(repeated) <= 2


@pytest.mark.parametrize("victim", ["bank", "agency"])
async def test_a_lost_worker_costs_its_subtask_and_no_attempt(job, victim):
    run = job(party(range(50)), party(range(20, 70)), match={})
    lost = TemporaryError("its worker was killed")
    with small(16, 16), failing(run, lost, lambda who, kind, number: who == victim and number == 1):
        await run.match()
    assert_plain_join(run, range(50), range(20, 70))
    assert run.logs[victim].count("A task starts again: its worker was killed.") == len(SUBTASKS)
    assert kinds_of(run, victim)["Pair"] == 4


async def test_a_side_that_is_done_again_for_the_other_party_is_no_progress(job):
    run = job(party([1]), party([1]), match={})
    await run.match()
    (receipt,) = (path for path in run.storage["agency"].files("jobs") if path.endswith("paired/0.json"))
    run.storage["agency"].delete(receipt)
    run.subtasks.clear()
    await run.match()
    assert {who: order.repeated for who, order in run.subtasks} == {"bank": True, "agency": False}


async def test_rows_without_an_id_take_no_room_where_nothing_needs_them(job):
    run = job({"data": "id,n\n" + ",1\n" * 50 + "p1,1\n", "id": "id"}, party([1]), match={})
    assert (await run.match())["bank"].report["data"] == {
        "rows": 51,
        "used": 1,
        "skipped": {"missing_id": 50, "unmatched": 0},
    }
    (sort,) = (order for who, order in run.subtasks if (who, order.kind) == ("bank", "Sort"))
    assert [piece.rows for piece in Sort.model_validate_json(sort.arguments).pieces] == [1]


@pytest.mark.parametrize("kind", ["Sort", "Pair"])
async def test_a_subtask_that_always_loses_its_worker_ends_the_attempt(job, kind):
    run = job(party([1]), party([1]), match={})
    with (
        failing(run, TemporaryError("lost"), lambda *subtask: subtask[:2] == ("agency", kind)),
        pytest.raises(TemporaryError),
    ):
        await run.match()


async def test_parts_are_matched_again_once_the_other_partys_table_has_changed(job):
    run = job(party(range(30)), party(range(30)), match={})
    with small():
        await run.match()
        with open(run.terms.data("agency"), "w") as file:  # noqa: PTH123
            file.write(party(range(10, 40))["data"])
        run.subtasks.clear()
        await run.match()
    assert_plain_join(run, range(30), range(10, 40))
    assert set(kinds_of(run, "bank")) == {"Pair", "Write", "Assemble"}


async def test_ids_that_crowd_one_part_are_refused_and_not_lost(job):
    made_up = [one for one in range(4000) if partitioning.hash_text(pa.array([f"p{one}"]))[0] >> 61 == 0][:200]
    with small(ids=25), pytest.raises(InputError, match="crowd into one range"):
        await job(party(made_up), party([1]), match={}).match()


@pytest.mark.parametrize(
    ("sender", "message", "words"),
    [
        ("agency", IdCount(ids=2**40), "more IDs than"),
        ("agency", IdCount(ids=1, bits=1), "more parts than"),
        ("bank", MatchPlan(bits=3), "another number of parts"),
        ("bank", ChoreNote(kind=ChoreNote.BEGIN, line=1, chore=1), "not due"),
        ("bank", ChoreNote(kind=ChoreNote.BEGIN, line=0), "not due"),
        ("bank", ChoreNote(kind=ChoreNote.OVER), "left some of the tasks out"),
    ],
)
async def test_a_message_outside_the_protocol_is_refused(job, sender, message, words):
    with pytest.raises(ProtocolError, match=f"^{sender} .*{words}"):
        await job(party([1]), party([1]), match={}).run("match", wires=Faulty(sender, message))


@pytest.mark.parametrize("match", [{"protocol": "ecdh"}, {"protocol": "vole"}, {"count_only": True}])
async def test_the_sizes_of_all_messages_follow_from_the_counts_alone(job, match):
    sizes = []
    for start in 0, 1000:
        run = job(party(range(start, start + 60)), party(range(start + 500, start + 550)), match=match)
        with small(ids=30), mock.patch.object(counting, "TAGS_A_RANGE", 1000):
            await run.run("match", wires=(wires := Wires()))
        sizes.append(sorted((sender, len(payload)) for sender, _, payload in wires.transcript))
    assert sizes[0] == sizes[1]
