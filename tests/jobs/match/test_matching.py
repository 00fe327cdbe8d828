import asyncio
import csv
import gzip
import hashlib
import random

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ninefold.errors import InputError, ProtocolError
from ninefold.tables.hashing import hash_text
from ninefold.v1.psi_pb2 import Repeats
from tests.support.steps import Wires


def party(data, **options):
    return {"data": data, "id": "id", **options}


def lines(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


ids = st.sampled_from(["1", "01", "2", "a", "A", " a ", "客", "", "NULL"])


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=25, database=None)
@given(st.lists(ids, max_size=8), st.lists(ids, max_size=8, unique_by=str.strip))
def test_the_matched_rows_are_a_plain_join(job, ours, theirs):
    run = job(party(lines([("n", "id"), *enumerate(ours)])), party(lines([("m", "id"), *enumerate(theirs)])), match={})
    asyncio.run(run.match())
    bank, agency = run.matched("bank").to_pydict(), run.matched("agency").to_pydict()
    assert bank["id"] == agency["id"]
    assert sorted(zip(bank["n"], agency["m"], strict=True)) == [
        (n, m)
        for n, one in enumerate(ours)
        for m, other in enumerate(theirs)
        if one.strip() == other.strip() and one not in ("", "NULL")
    ]


async def test_the_report_accounts_for_every_row(job):
    run = job(party("id,x\na,1\na,2\n,3\nb,4\n"), party("id,z\na,1\na,1.0\nN/A,2\nc,3\nd,4\n"), match={})
    outcomes = await run.match()
    for name, rows, skipped in ("bank", 4, {"missing_id": 1}), ("agency", 5, {"missing_id": 1, "duplicate": 1}):
        figures = outcomes[name].report["match"]
        sent = sum(len(payload) for sender, _, payload in run.wires.transcript if sender == name)
        assert figures.pop("seconds") >= 0
        assert figures.pop("used") == rows - sum(skipped.values())
        assert (figures.pop("ids"), figures.pop("shared_ids")) == (rows - 2, 1)
        assert figures == {"rows": rows, "skipped": skipped, "matched": 2, "protocol": "ecdh", "bytes_sent": sent}
        assert outcomes[name].warnings == []
        assert run.logs[name][-1] == "Matched 2 rows."


async def test_matched_rows_keep_every_column_and_every_digit(job):
    bank = 'note,id,zip,card,spend,y\n"a, b", 7 ,01067,450127198804120017,1.5,maybe\n,8,10115,1,2,\n'
    agency = pa.table({"id": [7, 9], "tags": [[1, 2], []], "code": ["12", "13"], "raw": [b"\xff", b""]})
    run = job(party(bank, label="y", ignore=["note"]), party(agency), match={})
    await run.match()
    assert run.matched("bank").to_pylist() == [
        {"note": "a, b", "id": "7", "zip": "01067", "card": 450127198804120017, "spend": 1.5, "y": "maybe"}
    ]
    assert run.matched("agency").to_pylist() == [{"id": "7", "tags": [1, 2], "code": "12", "raw": b"\xff"}]


@pytest.mark.parametrize(("bank", "words"), [("id\n007\n", "leading zeros"), ("id\n", "no row with an ID")])
async def test_a_match_of_no_rows_succeeds_with_a_warning(job, bank, words):
    run = job(party(bank), party("id\n7\n"), match={})
    outcomes = await run.match()
    assert words in outcomes["bank"].warnings[0]
    assert "No rows" in outcomes["agency"].warnings[0]
    assert run.matched("bank").to_pydict() == run.matched("agency").to_pydict() == {"id": []}


async def test_a_column_declared_a_category_stays_text(job):
    run = job(party("id,release\na,1.10\n", types={"release": "category"}), party("id\na\n"), match={})
    await run.match()
    assert run.matched("bank")["release"].to_pylist() == ["1.10"]


@pytest.mark.parametrize("agency", ["id\n", "id,z\n,1\n"])
@pytest.mark.parametrize("duplicates", [None, "last"])
async def test_a_partner_may_have_no_id_at_all(job, agency, duplicates):
    outcomes = await job(party("id\na\n"), party(agency, duplicates=duplicates), match={}).match()
    assert outcomes["agency"].report["match"]["matched"] == 0


REPEATED = "id,z\nsecret,1\nb,5\nsecret,2\nb,5\nsecret,3\nc,1\nc,\n"


async def test_a_partners_differing_rows_are_counted_and_refused(job):
    with pytest.raises(InputError, match=r"repeats 2 IDs .*5 rows.*`duplicates` under \[parties.agency\]") as caught:
        await job(party("id\nb\n"), party(REPEATED), match={}).match()
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(("duplicates", "kept"), [("first", 1), ("last", 3)])
async def test_a_partner_may_keep_its_first_or_last_row(job, duplicates, kept):
    run = job(party("id\nsecret\n"), party(REPEATED, duplicates=duplicates), match={})
    outcomes = await run.match()
    assert run.matched("agency")["z"].to_pylist() == [kept]
    assert outcomes["agency"].report["match"]["skipped"]["duplicate"] == 4


@pytest.mark.parametrize(
    ("counts", "words"), [([1], "one count"), ([2, 0], "no row"), ([2**32 - 1, 2**32 - 1], "further rows")]
)
async def test_a_partner_bounds_the_repeats_that_it_accepts(job, counts, words):
    class Miscounting(Wires):
        async def carry(self, sender, receiver, payload):
            if payload.startswith(b"\x07Repeats"):
                payload = payload[:8] + Repeats(counts=np.array(counts, "<u4").tobytes()).SerializeToString()
            await super().carry(sender, receiver, payload)

    with pytest.raises(ProtocolError, match=words):
        await job(party("id\na\nb\n"), party("id\na\nb\n"), match={}).run("match", wires=Miscounting())


@pytest.mark.parametrize("protocol", ["ecdh", "vole"])
async def test_no_cell_no_column_name_and_no_hash_of_an_id_crosses(job, protocol):
    bank = "customer,salary,outcome\n" + "".join(f"person-{n},98765{n},{n % 2}\n" for n in range(9))
    agency = "customer,channel,bought\n" + "".join(f"person-{n},telephone,{n % 2}\n" for n in range(5, 14))
    run = job(
        party(bank, id="customer", label="outcome"),
        party(agency, id="customer", label="bought"),
        match={"protocol": protocol},
        train={},
    )
    await run.match()
    transcript = b"".join(payload for _, _, payload in run.wires.transcript)
    hashes = [hashlib.sha256(f"person-{n}".encode()).digest()[:8] for n in range(14)]
    hashes += [one.tobytes() for one in hash_text(pa.array([f"person-{n}" for n in range(14)]))]
    words = [b"person", b"98765", b"customer", b"salary", b"outcome", b"channel", b"telephone", b"bought"]
    assert not [secret for secret in [*words, *hashes, *(one[::-1] for one in hashes)] if secret in transcript]


def contents(snapshot):
    labels = None if snapshot.labels is None else snapshot.labels.tobytes()
    return snapshot.matched, snapshot.people.tolist(), list(snapshot.features.to_pydict().items()), labels


def visits():
    """With repeated IDs, rows without one, and rows that differ only in their label or in an ignored column."""
    choose = random.Random(0).choice
    return [
        {
            "id": choose([*"abcdefgh", None]),
            "age": choose([20, 30.5, None]),
            "job": choose(["cook", "poet"]),
            "note": choose(["p", "q"]),
            "y": choose([0, 1, None]),
        }
        for _ in range(120)
    ]


def shuffled(rows, seed):
    generator = random.Random(seed)
    names = generator.sample(list(rows[0]), len(rows[0]))
    cells = [["" if row[name] is None else row[name] for name in names] for row in generator.sample(rows, len(rows))]
    return lines([names, *cells])


async def test_the_order_depends_on_no_files_rows_columns_or_format(job):
    contacts = [{"id": one, "calls": ord(one), "city": one * 2} for one in "abcdexyz"]
    forms = [(shuffled(visits(), seed), shuffled(contacts, seed)) for seed in range(3)]
    results = []
    for bank, agency in [*forms, (pa.Table.from_pylist(visits()), pa.Table.from_pylist(contacts))]:
        run = job(party(bank, label="y", ignore=["note"]), party(agency), train={})
        await run.match()
        results.append([(contents(run.snapshot(name)), run.matched(name).to_pydict()) for name in run.terms.parties])
    assert results[1:] == results[:-1]


async def test_alone_and_without_ids_the_order_depends_on_no_file(job):
    results = []
    for seed in range(3):
        run = job({"data": shuffled(visits(), seed), "label": "y"}, train={})
        await run.match()
        results.append(contents(run.snapshot("bank")))
    assert results[1:] == results[:-1]


async def test_labels_do_not_move_rows_that_differ_otherwise(job):
    orders = []
    for flip in 0, 1:
        bank = lines([("id", "n", "y"), *(("ab"[n % 2], n, (n + flip) % 3 % 2) for n in range(20))])
        run = job(party(bank, label="y"), party("id,z\na,1\n"), train={})
        await run.match()
        orders.append(run.snapshot("bank").positions.tolist())
    assert orders[0] == orders[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("lead", "partner", "key", "label", "shared"),
    [
        ("bank/bank", "bank/agency", "customer_id", "y", 40_714),
        ("credit/guest", "credit/host", "id", "y", 30_000),
        ("criteo/advertiser", "criteo/media", "id", "click", 41_277),
    ],
)
async def test_on_real_tables_the_matched_rows_are_the_shared_ones_aligned(
    job, real_data, lead, partner, key, label, shared
):
    paths = {"bank": real_data / f"{lead}.csv.gz", "agency": real_data / f"{partner}.csv.gz"}
    files = {}
    for name, path in paths.items():
        with gzip.open(path, "rt", newline="") as file:
            files[name] = {row[key]: row for row in csv.DictReader(file)}
    run = job(party(paths["bank"], id=key, label=label), party(paths["agency"], id=key), train={})
    await run.match()

    order = run.matched("bank")[key].to_pylist()
    assert len(order) == shared
    assert set(order) == files["bank"].keys() & files["agency"].keys()
    for name, rows in files.items():
        snapshot, matched = run.snapshot(name), run.matched(name)
        assert snapshot.ids.to_pylist()[:shared] == matched[key].to_pylist() == order
        for column, kind in run.outcomes[name]["match"].features.items():
            read = float if kind == "number" else str
            expected = [read(rows[one][column]) if rows[one][column] else None for one in order]
            assert np.array_equal(matched[column].to_pylist(), expected), column
            if kind == "boolean":
                expected = [cell == "yes" for cell in expected]
            assert np.array_equal(snapshot.features[column].to_pylist()[:shared], expected), column
    assert run.snapshot("bank").labels[:shared].tolist() == [files["bank"][one][label] in ("1", "yes") for one in order]
