"""What a broker or a gateway can do with the chunks that pass through it."""

import pytest

from ninefold.crypto.identity import Card, generate_keys, public_sealing_key
from ninefold.crypto.sealing import Sealing, open_card, seal_card
from ninefold.errors import TemporaryError
from ninefold.link.conversation import Conversation
from ninefold.v1.envelope_pb2 import Route

KEYS = {name: generate_keys(name) for name in ("shop", "bank", "other")}


def card(name):
    public = public_sealing_key(KEYS[name].sealing_key)
    return Card(name=name, address="127.0.0.1:1", certificate=KEYS[name].certificate.decode(), sealing_key=public)


def end(party, peer, origin, *, subject="job", keys=None, attempt=1):
    sealing = Sealing(party, KEYS[keys or party].sealing_key, card(peer), subject)
    return Conversation(peer, Route(origin=origin, attempt=attempt), sealing)


def chunks(sender):
    sender.receive(Route(origin=2, pulse=True), b"", 0)
    for message in b"first secret", b"second secret":
        sender.put(message)
    return [sender.next_chunk(0), sender.next_chunk(0)]


def test_only_the_peer_reads_them_and_repeats_do_no_harm():
    first, second = chunks(end("shop", "bank", 1))
    assert b"secret" not in first[1] + second[1]
    bank = end("bank", "shop", 2)
    for route, data in first, first, second:
        bank.receive(route, data, 0)
    assert [bank.take(), bank.take(), bank.take()] == [b"first secret", b"second secret", None]


def test_only_the_holder_of_a_sealing_key_can_send_its_partys_next_card():
    shop, bank = card("shop"), card("bank")
    assert open_card("bank", KEYS["bank"].sealing_key, shop, seal_card(shop, KEYS["shop"].sealing_key, bank)) == shop
    with pytest.raises(TemporaryError):
        open_card("bank", KEYS["bank"].sealing_key, shop, seal_card(shop, KEYS["other"].sealing_key, bank))


def changed(route, **fields):
    copy = Route.FromString(route.SerializeToString())
    copy.MergeFrom(Route(**fields))
    return copy


@pytest.mark.parametrize(
    "meddle",
    [
        lambda one, two: [(one[0], one[1][:-1] + bytes([one[1][-1] ^ 1]))],
        lambda one, two: [(one[0], b"")],
        lambda one, two: [(one[0], bytes(len(one[1])))],
        lambda one, two: [(one[0], two[1])],
        lambda one, two: [one, (two[0], one[1])],
        lambda one, two: [(changed(one[0], more=True), one[1])],
        lambda one, two: [(changed(one[0], attempt=2), one[1])],
        lambda one, two: chunks(end("shop", "bank", 1, keys="other")),
        lambda one, two: chunks(end("shop", "bank", 1, subject="other terms")),
    ],
    ids=["altered", "emptied", "zeroed", "dropped", "repeated", "joined", "moved", "forged", "other terms"],
)
def test_meddling_is_noticed(meddle):
    bank = end("bank", "shop", 2)
    with pytest.raises(TemporaryError, match="altered on its way"):
        for route, data in meddle(*chunks(end("shop", "bank", 1))):
            bank.receive(route, data, 0)


@pytest.mark.parametrize("receiver", [("bank", "shop", 3), ("shop", "bank", 2)], ids=["a later worker", "its sender"])
def test_a_whole_conversation_cannot_be_replayed_to(receiver):
    with pytest.raises(TemporaryError):
        end(*receiver).receive(*chunks(end("shop", "bank", 1))[0], 0)
