import pytest

from ninefold.errors import ProtocolError, TemporaryError
from ninefold.link.conversation import CHUNK_BYTES, GAP_PATIENCE, WINDOW_BYTES, Conversation
from ninefold.v1.envelope_pb2 import Route
from tests.support.seals import Unsealed


def chunks(conversation, now=0):
    return list(iter(lambda: conversation.next_chunk(now), None))


def pass_on(sender, receiver, now=0):
    sent = chunks(sender, now)
    for route, data in sent:
        receiver.receive(route, data, now)
    return sum(len(data) for _, data in sent)


@pytest.fixture
def pair():
    one, other = Conversation("other", Route(origin=1), Unsealed()), Conversation("one", Route(origin=2), Unsealed())
    pass_on(one, other)
    pass_on(other, one)
    pass_on(one, other)
    return one, other


def test_nothing_is_sent_before_the_peer_listens():
    early, late = Conversation("late", Route(origin=1), Unsealed()), Conversation("early", Route(origin=2), Unsealed())
    early.put(b"hello")
    assert [route.pulse for route, _ in chunks(early)] == [True]  # which nobody hears
    pass_on(late, early)
    pass_on(early, late)
    assert late.take() == b"hello"


def test_a_stalled_consumer_stops_its_sender_at_the_window(pair):
    sender, consumer = pair
    for _ in range(100):
        sender.put(bytes(CHUNK_BYTES))
    assert sum(pass_on(sender, consumer, now) + pass_on(consumer, sender, now) for now in range(60)) == WINDOW_BYTES
    for _ in range(4):
        consumer.take()
    pass_on(consumer, sender, 60)
    assert pass_on(sender, consumer, 60) == 4 * CHUNK_BYTES


def test_two_that_both_send_more_than_the_window_do_not_wait_for_each_other(pair):
    message = bytes(range(256)) * (3 * WINDOW_BYTES // 256)
    for end in pair:
        end.put(message)
    received = {}
    for _ in range(20):
        for end, peer in (pair, pair[::-1]):
            if not end.backlogged and end not in received and (taken := end.take()) is not None:
                received[end] = taken
            pass_on(end, peer)
    assert list(received.values()) == [message, message]


def test_a_peer_that_ignores_the_window_is_refused(pair):
    with pytest.raises(ProtocolError, match="room"):
        for index in range(2 * WINDOW_BYTES // CHUNK_BYTES):
            pair[1].receive(Route(origin=1, index=index), bytes(CHUNK_BYTES), 0)


def test_a_message_that_the_bus_lost_is_noticed_even_if_it_was_the_last(pair):
    sender, receiver = pair
    sender.put(b"lost")
    chunks(sender)
    pass_on(sender, receiver, 2)
    with pytest.raises(TemporaryError, match="was lost"):
        pass_on(sender, receiver, 2 + GAP_PATIENCE)


def test_the_numbers_of_two_workers_are_never_mixed(pair):
    with pytest.raises(TemporaryError, match="again"):
        pair[1].receive(Route(origin=3, index=0), b"from another process", 0)
