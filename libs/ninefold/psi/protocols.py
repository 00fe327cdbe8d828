"""What every matching protocol offers, and which one a job uses."""

from collections.abc import Awaitable, Callable
from typing import Literal, NamedTuple

import pyarrow as pa

from ninefold.psi import ecdh, paxos
from ninefold.psi.retrieval import Oprf
from ninefold.psi.sizes import Sizes
from ninefold.psi.slots import Found, Indices
from ninefold.psi.vole import matching as vole
from ninefold.psi.vole import oprf
from ninefold.stage.channel import Channel, Peer

Name = Literal["ecdh", "vole"]
Progress = Callable[[float], None]

VOLE_FROM = 2000
"""It counts the IDs of both parties together. Below it, setting `vole` up takes longer than all of `ecdh`."""


class Protocol(NamedTuple):
    """A role takes this party's distinct IDs of one part, and reports the share done."""

    lead: Callable[[Channel, Peer, pa.Array, Sizes, Progress], Awaitable[Found]]
    partner: Callable[[Channel, Peer, pa.Array, Sizes, Progress], Awaitable[Indices]]
    """Returns the index of each slot's ID."""
    most_ids: Callable[[Sizes], tuple[int, int]]
    """How many IDs one part's messages could carry, from the lead and from the partner."""
    part_ids: int
    """The IDs that each side has in one part, chosen so that a part takes some seconds."""
    oprf: Oprf
    """For the many keys of an attribution. That of `ecdh` does without the code and the assumption of `vole`."""


PROTOCOLS: dict[Name, Protocol] = {
    "ecdh": Protocol(ecdh.lead, ecdh.partner, lambda sizes: sizes.padded, 1 << 16, Oprf(paxos.lead, paxos.partner)),
    "vole": Protocol(vole.lead, vole.partner, vole.most_ids, 1 << 20, Oprf(oprf.lead, oprf.partner)),
}


def choose(asked: Name | Literal["auto"], ids: int, *, count_only: bool) -> Name:
    """`ids` counts the IDs of both parties."""
    fastest: Name = "vole" if ids >= VOLE_FROM and not count_only else "ecdh"
    return fastest if asked == "auto" else asked
