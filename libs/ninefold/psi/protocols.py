"""What every matching protocol offers, and which one a job uses."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ninefold.psi import ecdh
from ninefold.spec.job import Match
from ninefold.work.channel import Channel, Peer

Role = Callable[[Channel, Peer, Sequence[str], Callable[[float], None]], Awaitable[NDArray[np.int64]]]
"""Takes this party's distinct IDs, reports the share done, and returns the ascending indices of the shared ones."""


class Protocol(NamedTuple):
    name: str
    lead: Role
    partner: Role


ECDH = Protocol("ecdh", ecdh.lead, ecdh.partner)


def choose(match: Match) -> Protocol:
    """Depends on the terms alone, so that every party makes the same choice."""
    return {"auto": ECDH, "ecdh": ECDH}[match.protocol]
