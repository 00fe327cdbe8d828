"""From shared IDs to aligned rows: row i is the same person at every party."""

import numpy as np
from numpy.typing import NDArray

from ninefold.errors import ProtocolError
from ninefold.v1.psi_pb2 import Repeats
from ninefold.work.channel import Channel, Peer

Integers = NDArray[np.int64]

FREE_REPEATS, REPEATS_AN_ID = 100_000_000, 1000
"""The rows that a partner adds to one part on the lead's word, at most. It keeps a false word from filling the disk."""


async def lead(channel: Channel, partners: list[Peer], counts: Integers) -> None:
    """Tells the partners on how many rows each shared ID stands."""
    for partner in partners:
        await channel.send(partner, Repeats(counts=counts.astype("<u4").tobytes() if (counts > 1).any() else b""))


async def partner(channel: Channel, lead: Peer, shared: int) -> Integers:
    """Learns how often each shared ID repeats at the lead, which is how often it repeats its own row."""
    repeats = await channel.receive(lead, Repeats)
    if not repeats.counts:
        return np.ones(shared, np.int64)
    if len(repeats.counts) != 4 * shared:
        raise ProtocolError(f"{lead.party} did not send one count of rows for each shared ID.")
    counts = np.frombuffer(repeats.counts, "<u4").astype(np.int64)
    if not counts.all():
        raise ProtocolError(f"{lead.party} counted no row for a shared ID.")
    if (added := int(counts.sum()) - shared) > FREE_REPEATS + REPEATS_AN_ID * shared:
        raise ProtocolError(
            f"{lead.party} repeats {shared:,} shared IDs on {added:,} further rows, which is more than a partner "
            "accepts. Match fewer of its rows at a time.",
            public="the lead repeats its IDs on more rows than it accepts",
        )
    return counts


def spread(starts: Integers, counts: Integers) -> Integers:
    """The places in runs of these starts and lengths."""
    places: Integers = np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
    return places
