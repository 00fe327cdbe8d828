from collections import Counter

import pytest

from ninefold.errors import TemporaryError
from ninefold.link.conversation import Conversation
from ninefold.link.ledger import Ledger
from tests.support.simulation import simulate


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 300, 100))
def test_every_message_arrives_once_and_in_order(first):
    faults = sum(map(simulate, range(first, first + 100)), Counter())
    assert faults.keys() == {"message", "loss", "repeat", "restart", "silence", "stall", "slow worker"}


def commit_before_the_ack(ledger):
    ledger.committable = ledger._open[-1][0] if ledger._open else None
    return ledger.committable is not None


def accept_repeats(conversation, route, data, now, receive=Conversation.receive):
    route.index = max(route.index, conversation._expected)
    receive(conversation, route, data, now)


@pytest.mark.parametrize(
    ("machine", "name", "bug"), [(Ledger, "settle", commit_before_the_ack), (Conversation, "receive", accept_repeats)]
)
def test_the_simulation_finds_a_planted_bug(monkeypatch, machine, name, bug):
    monkeypatch.setattr(machine, name, bug)
    with pytest.raises((AssertionError, TemporaryError)):
        for seed in range(100):
            simulate(seed)
