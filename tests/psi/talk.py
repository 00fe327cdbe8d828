"""Runs a matching protocol between a bank and an agency, and looks at what they said."""

from ninefold.psi import protocols
from ninefold.spec.job import Match
from ninefold.work.channel import Peer
from tests.support.steps import Wires, together


def people(start, stop):
    return [f"person-{number:06}" for number in range(start, stop)]


async def intersect(name, ours, theirs, wires=None, progress=lambda share: None):
    wires = wires or Wires()

    async def side(party, peer, ids, role, report):
        channel = wires.channel(party)
        protocol = await protocols.agree(channel, Peer(peer), Match(protocol=name), len(ids))
        return [ids[i] for i in await getattr(protocol, role)(channel, Peer(peer), ids, protocol.their_count, report)]

    sides = side("bank", "agency", ours, "lead", progress), side("agency", "bank", theirs, "partner", lambda _: None)
    return tuple(await together(*sides))


def parse(payload, kind):
    name, body = payload[1 : 1 + payload[0]], payload[1 + payload[0] :]
    return kind.FromString(body) if name.decode() == kind.__name__ else None


def sent(wires, kind):
    return [message for _, _, payload in wires.transcript if (message := parse(payload, kind)) is not None]


class Faulty(Wires):
    """Replaces one party's messages of one kind."""

    def __init__(self, sender, replacement):
        super().__init__()
        self.sender, self.replacement = sender, replacement

    async def carry(self, sender, receiver, payload):
        if sender == self.sender and parse(payload, type(self.replacement)) is not None:
            payload = payload[: 1 + payload[0]] + self.replacement.SerializeToString()
        await super().carry(sender, receiver, payload)
