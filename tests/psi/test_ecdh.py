import asyncio
import functools
import hashlib
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ninefold.errors import ProtocolError
from ninefold.psi import ecdh, ristretto
from ninefold.psi.sizes import Sizes
from ninefold.v1.psi_pb2 import Blinded, SharedSlots, Tags
from tests.psi import talk
from tests.psi.talk import Faulty, parse, people, sent
from tests.support.steps import Wires

CHUNK = 8


@pytest.fixture(autouse=True, scope="module")
def small_chunks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ecdh, "CHUNK", CHUNK)
        yield


intersect = functools.partial(talk.intersect, "ecdh")
ids = st.lists(st.text("ab0é客", max_size=2), unique=True, max_size=3 * CHUNK)


@settings(derandomize=True, deadline=None, max_examples=40, database=None)
@given(ids, ids)
def test_the_result_is_the_plain_intersection(ours, theirs):
    at_lead, at_partner = asyncio.run(intersect(ours, theirs))
    assert at_lead == [one for one in ours if one in theirs]
    assert at_partner == [one for one in theirs if one in ours]


@pytest.mark.parametrize("ours", [0, 1, CHUNK - 1, CHUNK, CHUNK + 1, 4 * CHUNK])
@pytest.mark.parametrize("theirs", [0, 1, CHUNK, 2 * CHUNK + 1])
async def test_no_id_is_lost_at_the_edge_of_a_chunk(ours, theirs):
    shared = people(0, min(ours, theirs))
    assert await intersect(people(0, ours), people(0, theirs)) == (shared, shared)


async def test_progress_rises_with_every_round():
    shares = []
    await intersect(people(0, 3 * CHUNK), people(0, CHUNK), progress=shares.append)
    assert shares == [0.5, 0.75, 1]


async def test_two_messages_of_room_each_way_are_enough():
    class Narrow(Wires):
        async def carry(self, sender, receiver, payload):
            while self.queues[sender, receiver, 0].qsize() >= 2:
                await asyncio.sleep(0)
            await super().carry(sender, receiver, payload)

    assert await intersect(people(0, 50), people(40, 70), Narrow()) == (people(40, 50), people(40, 50))


async def test_the_transcript_holds_no_id_and_no_unkeyed_hash_of_one():
    wires = Wires()
    await intersect(people(0, 30), people(15, 45), wires)
    transcript = b"".join(payload for _, _, payload in wires.transcript)
    for text in (person.encode() for person in people(0, 45)):
        digests = [hashlib.new(name, text).digest() for name in ("md5", "sha1", "sha256", "sha512", "blake2b")]
        assert text not in transcript
        assert not any(digest[:6] in transcript for digest in [*digests, ristretto.hash_to_group(text)])


async def test_no_blinded_value_or_tag_occurs_twice_in_two_runs():
    points, tags, width = b"", b"", ecdh.tag_width(Sizes(20, 20))
    for wires in Wires(), Wires():
        await intersect(people(0, 20), people(0, 20), wires)
        points += b"".join(message.points for message in sent(wires, Blinded))
        tags += b"".join(message.tags for message in sent(wires, Tags))
    assert len(np.unique(np.frombuffer(points, "S32"))) == 80
    assert len(np.unique(np.frombuffer(tags, f"S{width}"))) == 40


async def test_each_party_sends_its_ids_in_a_fresh_order(monkeypatch):
    monkeypatch.setattr(ristretto, "random_scalar", lambda: (7).to_bytes(32, "little"))
    orders = []
    for wires in Wires(), Wires():
        await intersect(people(0, 24), people(0, 24), wires)
        for party in "bank", "agency":
            messages = (parse(payload, Blinded) for sender, _, payload in wires.transcript if sender == party)
            orders.append(tuple(np.frombuffer(b"".join(m.points for m in messages if m is not None), "S32")))
    assert len({frozenset(order) for order in orders}) == 1
    assert len(set(orders)) == 4


@pytest.mark.parametrize(("ours", "theirs"), [(1, 1), (16, 16), (257, 1), (10**6, 10**6), (2**32 - 1, 2**32 - 1)])
@pytest.mark.parametrize("parts", [1, 1024])
def test_tags_are_long_enough_for_all_pairs(ours, theirs, parts):
    assert 8 * ecdh.tag_width(Sizes(ours, theirs, parts)) >= 40 + math.log2(ours * theirs)


async def test_a_part_is_padded_to_a_size_that_follows_from_the_counts():
    lengths = []
    for ours, theirs in (people(0, 3), people(2, 9)), (people(0, 20), []):
        shared, wires = [one for one in ours if one in theirs], Wires()
        assert await intersect(ours, theirs, wires, sizes=Sizes(80, 60, 16)) == (shared, shared)
        lengths.append([(sender, len(payload)) for sender, _, payload in wires.transcript])
    assert lengths[0] == lengths[1]


POINT = ristretto.hash_to_group(b"any")


@pytest.mark.parametrize(
    ("sender", "message", "words"),
    [
        *(
            (sender, message, words)
            for sender in ("bank", "agency")
            for message, words in [
                (Blinded(points=POINT * 2 + b"\x01" + bytes(31)), "not a point"),
                (Blinded(points=POINT * 2 + bytes(32)), "not a point"),
                (Blinded(points=POINT * 2), "3 blinded IDs were due"),
                (Blinded(points=POINT * 4), "3 blinded IDs were due"),
                (Blinded(points=POINT * 3 + b"x"), "3 blinded IDs were due"),
            ]
        ),
        ("agency", Tags(tags=b"short"), "bytes of tags"),
        ("bank", SharedSlots(flags=b"odd"), "of each ID"),
    ],
)
async def test_a_message_outside_the_protocol_is_refused_and_its_sender_named(sender, message, words):
    with pytest.raises(ProtocolError, match=f"^{sender} .*{words}"):
        await intersect(people(0, 3), people(0, 3), Faulty(sender, message))
