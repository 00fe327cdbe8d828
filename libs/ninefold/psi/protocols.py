"""What every matching protocol offers, and which one a job uses."""

from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ninefold.psi import ecdh
from ninefold.psi.vole import matching as vole
from ninefold.spec.job import Match
from ninefold.v1.psi_pb2 import IdCount
from ninefold.work.channel import Channel, Peer

VOLE_FROM = 2000
"""IDs of both parties together. Below this, setting `vole` up takes longer than all of `ecdh`."""

Role = Callable[[Channel, Peer, Sequence[str], int, Callable[[float], None]], Awaitable[NDArray[np.int64]]]
"""Takes this party's distinct IDs and the number of the peer's, reports the share done, and returns the ascending
indices of the shared ones."""

_ROLES: dict[str, tuple[Role, Role]] = {"ecdh": (ecdh.lead, ecdh.partner), "vole": (vole.lead, vole.partner)}


class Protocol(NamedTuple):
    name: str
    their_count: int
    lead: Role
    partner: Role


async def agree(channel: Channel, peer: Peer, match: Match, own_count: int) -> Protocol:
    """Each party learns how many IDs the other has, and from that and the terms both make the same choice."""
    await channel.send(peer, IdCount(ids=own_count))
    their_count = (await channel.receive(peer, IdCount)).ids
    fastest = "vole" if own_count + their_count >= VOLE_FROM and not match.count_only else "ecdh"
    name = fastest if match.protocol == "auto" else match.protocol
    return Protocol(name, their_count, *_ROLES[name])
