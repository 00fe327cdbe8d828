"""Runs a matching protocol between a bank and an agency, and looks at what they said."""

import numpy as np
import pyarrow as pa

from ninefold.psi import slots
from ninefold.psi.protocols import PROTOCOLS
from ninefold.psi.sizes import Sizes
from ninefold.stage.channel import Peer
from tests.support.steps import Wires, together


def people(start, stop):
    return [f"person-{number:06}" for number in range(start, stop)]


async def intersect(name, ours, theirs, wires=None, progress=lambda share: None, sizes=None):
    wires, protocol, sizes = wires or Wires(), PROTOCOLS[name], sizes or Sizes(len(ours), len(theirs))

    async def lead(channel, partner):
        found = await protocol.lead(channel, partner, pa.array(ours, pa.string()), sizes, progress)
        shared = np.flatnonzero(found.slots != slots.NONE)
        await slots.tell(channel, partner, found, shared)
        return [ours[index] for index in shared]

    async def partner(channel, lead):
        owners = await protocol.partner(channel, lead, pa.array(theirs, pa.string()), sizes, lambda share: None)
        return [theirs[index] for index in await slots.hear(channel, lead, owners, sizes.padded[0])]

    sides = lead(wires.channel("bank"), Peer("agency")), partner(wires.channel("agency"), Peer("bank"))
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
