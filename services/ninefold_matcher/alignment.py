"""From shared IDs to aligned rows: row i is the same person at both parties.

Each role returns the positions of its matched rows, in the order that they share.
"""

import numpy as np
from numpy.typing import NDArray

from ninefold.errors import ProtocolError
from ninefold.v1.psi_pb2 import Repeats
from ninefold.work.channel import Channel, Peer
from ninefold_matcher.order import IdGroups

MOST_REPEATED_CELLS = 100_000_000
"""What a partner adds to its table, at most, on the lead's word that IDs repeat. It bounds the partner's memory."""


async def lead(channel: Channel, partner: Peer, groups: IdGroups, shared: NDArray[np.int64]) -> NDArray[np.int64]:
    """Tells the partner on how many rows each shared ID stands."""
    counts = groups.sizes[shared]
    await channel.send(partner, Repeats(counts=counts.astype("<u4").tobytes() if (counts > 1).any() else b""))
    return groups.rows_of(shared)


async def partner(channel: Channel, lead: Peer, positions: NDArray[np.int64], columns: int) -> NDArray[np.int64]:
    """Learns how often each shared ID repeats at the lead, and repeats its own row, at these positions, as often."""
    repeats = await channel.receive(lead, Repeats)
    if not repeats.counts:
        return positions
    if len(repeats.counts) != 4 * len(positions):
        raise ProtocolError(f"{lead.party} did not send one count of rows for each shared ID.")
    counts = np.frombuffer(repeats.counts, "<u4").astype(np.int64)
    if not counts.all():
        raise ProtocolError(f"{lead.party} counted no row for a shared ID.")
    check_added_rows(int(counts.sum(dtype=np.uint64)) - len(positions), columns, lead)
    return np.repeat(positions, counts)


def check_added_rows(added: int, columns: int, lead: Peer) -> None:
    if added > (most := MOST_REPEATED_CELLS // columns):
        raise ProtocolError(
            f"{lead.party} repeats the shared IDs on {added:,} further rows, and a table of this width allows "
            f"{most:,}. Match fewer of its rows at a time, or register a table with fewer columns.",
            public="the lead repeats its IDs on more rows than it accepts",
        )
