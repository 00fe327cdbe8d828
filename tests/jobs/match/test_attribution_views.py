"""What each party sees of an attribution: the messages that cross, and all that it can open of them."""

import numpy as np
import pyarrow as pa
import pytest

from ninefold.jobs.approval import describe_terms
from ninefold.psi import retrieval
from ninefold.psi.slots import NONE
from ninefold.v1.psi_pb2 import Attributed, MaskedStore, Tags, TimedRows
from tests.psi.talk import parse, sent

pytestmark = pytest.mark.slow

NOW = 1_700_000_000 // 64 * 64
"""The window of a minute that ends here has the slices -60, -59, -58, -56, -48, -32, -16, -8, -4, -2 and 0."""
PURCHASES, CLICKS = {"a": [0], "b": [0], "c": [0, 1000]}, {"a": [-20], "b": [-61, 1], "c": [-30, 995]}


@pytest.fixture
def attribute(job, monkeypatch):
    async def attribute(purchases, clicks, protocol):
        opened, search = [], retrieval.lead

        async def watched(channel, partner, oprf, keys, most):
            values = await search(channel, partner, oprf, keys, most)
            opened.extend(zip(keys[values != NONE].tolist(), values[values != NONE].tolist(), strict=True))
            return values

        run = job(party(purchases), party(clicks), match={"window": "1m", "protocol": protocol})
        with monkeypatch.context() as patch:
            patch.setattr(retrieval, "lead", watched)
            await run.match()
        return run, opened

    return attribute


def party(times):
    rows = [{"id": person, "at": NOW + at} for person, some in times.items() for at in some]
    return {"data": pa.Table.from_pylist(rows), "id": "id", "time": "at"}


def in_the_clear(run):
    """Each party's messages by kind and size, and the only one that holds plain numbers."""
    transcript = sorted(run.wires.transcript, key=lambda one: one[0])
    sizes = [(sender, payload[1 : 1 + payload[0]], len(payload)) for sender, _, payload in transcript]
    return sizes, [parse(payload, TimedRows) for _, _, payload in transcript]


def seen_by_lead(run, opened):
    """Handles are random, so it matters only which of them are equal."""
    handles = [handle for _, handle in opened]
    return in_the_clear(run), [(key, handles.index(handle)) for key, handle in opened], run.matched("bank").to_pylist()


def assert_random(raw):
    words = np.frombuffer(raw, np.uint64)
    assert len(np.unique(words)) == len(words) > 2000
    assert np.abs(np.unpackbits(words.view(np.uint8)).reshape(-1, 128).mean(axis=0) - 0.5).max() < 0.12


@pytest.mark.parametrize("protocol", ["ecdh", "vole"])
async def test_the_lead_sees_only_which_slices_of_its_windows_hold_a_row(attribute, protocol):
    others = {
        "a": [-(10**6), -61, -32, -25, -17, -17, 1, 2, 3],
        "b": [10**6],
        "c": [-18, *range(1, 200), 939, 995],
    }
    (run, opened), again = await attribute(PURCHASES, CLICKS, protocol), await attribute(PURCHASES, others, protocol)
    assert len(opened) == 3
    assert seen_by_lead(run, opened) == seen_by_lead(*again)
    assert sent(run.wires, Attributed) != sent(again[0].wires, Attributed)
    assert_random(sent(again[0].wires, Tags)[-1].tags)


async def test_the_lead_does_see_a_row_move_to_another_slice(attribute):
    views = [seen_by_lead(*await attribute(PURCHASES, CLICKS | {"a": [at]}, "ecdh")) for at in (-17, -16)]
    assert views[0] != views[1]


@pytest.mark.parametrize("protocol", ["ecdh", "vole"])
async def test_the_partner_sees_only_which_of_its_rows_are_taken(attribute, protocol):
    others = {"a": [39.123_456, -21, 41], "b": [-(10**6), *range(62, 200)], "c": [-30, 1055]}
    runs = [(await attribute(purchases, CLICKS, protocol))[0] for purchases in (PURCHASES, others)]
    views = [
        (in_the_clear(run), run.matched("agency").to_pylist(), run.outcomes["agency"]["match"].report["data"])
        for run in runs
    ]
    assert views[0] == views[1]
    assert len(views[0][1]) == 3
    assert_random(sent(runs[1].wires, MaskedStore)[-1].blocks)


async def test_under_ecdh_nothing_of_vole_runs_and_the_approval_says_what_is_learned(attribute):
    run, _ = await attribute(PURCHASES, CLICKS, "ecdh")
    assert not {b"FirstShares", b"TreeSums"} & {kind for _, kind, _ in in_the_clear(run)[0]}
    words = " ".join(" ".join(describe_terms(run.terms.model_dump(), "agency")).split())
    assert "in the 1m before each of its own, and no time outside those windows" in words
    assert "with many rows for a person it can learn that person's exact times" in words
