"""From shared IDs to aligned rows: row i is the same person at both parties.

Each role returns the positions of its matched rows, in the order that they share.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from ninefold.errors import ProtocolError
from ninefold.psi.protocols import Protocol
from ninefold.v1.psi_pb2 import Repeats
from ninefold.work.channel import Channel, Peer
from ninefold_matcher.order import IdGroups

MOST_REPEATED_CELLS = 100_000_000
"""What a partner adds to its table, at most, on the lead's word that IDs repeat. It bounds the partner's memory."""


async def lead(
    channel: Channel, partner: Peer, protocol: Protocol, groups: IdGroups, progress: Callable[[float], None]
) -> NDArray[np.int64]:
    """Learns which IDs are shared; tells the partner on how many rows each of those stands."""
    shared = await protocol.lead(channel, partner, groups.ids, protocol.their_count, progress)
    counts = groups.sizes[shared]
    await channel.send(partner, Repeats(counts=counts.astype("<u4").tobytes() if (counts > 1).any() else b""))
    return groups.rows_of(shared)


async def partner(
    channel: Channel,
    lead: Peer,
    protocol: Protocol,
    ids: list[str],
    positions: NDArray[np.int64],
    columns: int,
    progress: Callable[[float], None],
) -> NDArray[np.int64]:
    """Learns which IDs are shared, and how often each of those repeats at the lead; repeats its own row as often."""
    shared = await protocol.partner(channel, lead, ids, protocol.their_count, progress)
    repeats = await channel.receive(lead, Repeats)
    return np.repeat(positions[shared], _counts(repeats, len(shared), columns, lead))


def _counts(repeats: Repeats, shared: int, columns: int, lead: Peer) -> NDArray[np.int64]:
    if not repeats.counts:
        return np.ones(shared, np.int64)
    if len(repeats.counts) != 4 * shared:
        raise ProtocolError(f"{lead.party} did not send one count of rows for each shared ID.")
    counts = np.frombuffer(repeats.counts, "<u4").astype(np.int64)
    if not counts.all():
        raise ProtocolError(f"{lead.party} counted no row for a shared ID.")
    added, most = int(counts.sum(dtype=np.uint64)) - shared, MOST_REPEATED_CELLS // columns
    if added > most:
        raise ProtocolError(
            f"{lead.party} repeats the shared IDs on {added:,} further rows, and a table of this width allows "
            f"{most:,}. Match fewer of its rows at a time, or register a table with fewer columns.",
            public="the lead repeats its IDs on more rows than it accepts",
        )
    return counts
