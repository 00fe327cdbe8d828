import asyncio
import functools
import hashlib
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ninefold.errors import ProtocolError
from ninefold.psi import protocols, ristretto
from ninefold.psi.sizes import Sizes
from ninefold.psi.vole import buckets
from ninefold.psi.vole.tags import equal
from ninefold.v1.psi_pb2 import (
    FirstShares,
    MaskedStore,
    Seed,
    SharedSlots,
    Tags,
    TransferMatrix,
    TransferPoints,
    TreeSums,
)
from tests.psi import talk
from tests.psi.talk import Faulty, people, sent
from tests.support.steps import Wires

BUCKET = 8
intersect = functools.partial(talk.intersect, "vole")


@pytest.fixture(autouse=True, scope="module")
def small_buckets():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(buckets, "BUCKET_IDS", BUCKET)
        yield


ids = st.lists(st.text("ab0é客", max_size=2), unique=True, max_size=3 * BUCKET)


@settings(derandomize=True, deadline=None, max_examples=10, database=None)
@given(ids, ids)
def test_the_result_is_the_plain_intersection(ours, theirs):
    at_lead, at_partner = asyncio.run(intersect(ours, theirs))
    assert at_lead == [one for one in ours if one in theirs]
    assert at_partner == [one for one in theirs if one in ours]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [(0, 0), (0, 1), (1, 0), (1, 1), (BUCKET - 1, BUCKET), (BUCKET + 1, BUCKET), (1, 2 * BUCKET + 1), (99, 1)],
)
async def test_no_id_is_lost_at_the_edge_of_a_bucket(ours, theirs):
    shared = people(0, min(ours, theirs))
    assert await intersect(people(0, ours), people(0, theirs)) == (shared, shared)


@pytest.mark.slow
@pytest.mark.parametrize("count", [2**16, 2**16 + 1, 300_000])
async def test_full_buckets_and_several_batches_lose_no_id(monkeypatch, count):
    monkeypatch.setattr(buckets, "BUCKET_IDS", 2**16)
    shared = people(count // 2, count)
    assert await intersect(people(0, count), people(count // 2, count // 2 + count)) == (shared, shared)


def test_auto_follows_the_number_of_ids():
    chosen = [protocols.choose("auto", protocols.VOLE_FROM - fewer, count_only=False) for fewer in (1, 0)]
    assert chosen == ["ecdh", "vole"]


async def test_two_runs_show_no_id_no_unkeyed_hash_and_nothing_in_common():
    windows = []
    for wires in Wires(), Wires():
        await intersect(people(0, 30), people(15, 45), wires)
        transcript = b"".join(payload for _, _, payload in wires.transcript)
        for text in (person.encode() for person in people(0, 45)):
            digests = [hashlib.new(name, text).digest() for name in ("md5", "sha1", "sha256", "sha512", "blake2b")]
            assert not any(secret[:8] in transcript for secret in [text[-8:], *digests, ristretto.hash_to_group(text)])
        kinds = FirstShares, MaskedStore, Tags, TransferMatrix, TransferPoints, TreeSums
        values = b"".join(value for kind in kinds for one in sent(wires, kind) for _, value in one.ListFields())
        windows.append(np.ndarray(len(values) - 7, "u8", values, strides=(1,)))
    everything = np.sort(np.concatenate(windows))
    assert (everything[1:] != everything[:-1]).all()


async def test_the_sizes_of_messages_follow_from_the_counts_alone():
    sizes = []
    for theirs in people(0, 400), people(1000, 1400):
        await intersect(people(0, 300), theirs, wires := Wires())
        sizes.append([(sender, len(payload)) for sender, _, payload in wires.transcript])
    assert sizes[0] == sizes[1]


@pytest.mark.parametrize(("ours", "theirs"), [(1, 1), (10**4, 10**7), (10**6, 10**6), (2**36, 2**36)])
@pytest.mark.parametrize("parts", [1, 1024])
def test_tags_are_long_enough_for_all_pairs(monkeypatch, ours, theirs, parts):
    monkeypatch.setattr(buckets, "BUCKET_IDS", 2**16)
    assert 40 + math.log2(ours * theirs) <= 8 * buckets.Buckets(Sizes(ours, theirs, parts)).tag_bytes <= 128


async def test_a_lead_cannot_name_more_ids_than_it_has():
    with pytest.raises(ProtocolError, match="more shared IDs than it has"):
        await intersect(people(0, 3), people(0, 8), Faulty("bank", SharedSlots(flags=b"\xff")))


def test_tags_that_share_their_first_word_are_all_found():
    theirs = np.array([[1, 1], [5, 9], [5, 7], [5, 8], [6, 1]], np.uint64)
    ours = np.array([[5, 8], [9, 9], [5, 9], [5, 6], [0, 1], [6, 1]], np.uint64)
    assert sorted(zip(*equal(ours, theirs), strict=True)) == [(0, 3), (2, 1), (5, 4)]


@pytest.mark.parametrize(
    ("sender", "message", "words"),
    [
        ("bank", Seed(seed=b"short"), "were due"),
        ("bank", TransferPoints(points=bytes(32)), "points of the group"),
        ("agency", TransferPoints(points=ristretto.hash_to_group(b"") * 255), "points of the group"),
        ("agency", TransferPoints(points=b"\x01" * 32 * 256), "points of the group"),
        ("bank", FirstShares(), "were due"),
        ("bank", TransferMatrix(columns=bytes(16)), "were due"),
        ("agency", TreeSums(), "were due"),
        ("bank", MaskedStore(blocks=bytes(17)), "were due"),
        ("agency", Tags(tags=b"short"), "bytes of tags"),
        ("agency", Tags(tags=b"\xff" * 8 + bytes(8 * 19)), "out of order"),
        ("bank", SharedSlots(), "of each ID"),
        ("bank", SharedSlots(flags=b"\xff" * 8), "never sent"),
    ],
)
async def test_a_message_outside_the_protocol_is_refused_and_its_sender_named(sender, message, words):
    with pytest.raises(ProtocolError, match=f"^{sender} .*{words}"):
        await intersect(people(0, 3), people(0, 20), Faulty(sender, message))
