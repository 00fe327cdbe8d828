"""Turns shared IDs into aligned rows: row i is the same person at every party."""

import numpy as np
from numpy.typing import NDArray

from ninefold.errors import ProtocolError
from ninefold.stage.channel import Channel, Peer
from ninefold.v1.psi_pb2 import Repeats

Integers = NDArray[np.int64]

_FREE_CELLS, _ROWS_AN_ID = 100_000_000, 1000


def most_added_rows(ids: int, shares: int) -> int:
    """How many rows a party adds for some IDs on a peer's word, so that a false word cannot fill its disk.

    `shares` is its table's columns, times the parts if these are the IDs of one.
    """
    return _FREE_CELLS // shares + _ROWS_AN_ID * ids


async def lead(channel: Channel, partners: list[Peer], counts: Integers) -> None:
    """Tells the partners on how many rows each shared ID stands."""
    for partner in partners:
        await channel.send(partner, Repeats(counts=counts.astype("<u4").tobytes() if (counts > 1).any() else b""))


async def partner(channel: Channel, lead: Peer, shared: int, shares: int) -> Integers:
    """Learns how often each shared ID repeats at the lead, which is how often it repeats its own row."""
    repeats = await channel.receive(lead, Repeats)
    if not repeats.counts:
        return np.ones(shared, np.int64)
    if len(repeats.counts) != 4 * shared:
        raise ProtocolError(f"{lead.party} did not send one count of rows for each shared ID.")
    counts = np.frombuffer(repeats.counts, "<u4").astype(np.int64)
    if not counts.all():
        raise ProtocolError(f"{lead.party} counted no row for a shared ID.")
    check_added_rows(int(counts.sum()) - shared, shared, shares, lead)
    return counts


def check_added_rows(added: int, shared: int, shares: int, lead: Peer) -> None:
    if added > most_added_rows(shared, shares):
        raise ProtocolError(
            f"{lead.party} repeats {shared:,} shared IDs on {added:,} further rows, which is more than a partner "
            "accepts. Match fewer of its rows at a time, or register a table with fewer columns.",
            public="the lead repeats its IDs on more rows than it accepts",
        )


def spread(starts: Integers, counts: Integers) -> Integers:
    """Returns the row indices in runs of these starts and lengths."""
    indices: Integers = np.repeat(starts - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
    return indices
