"""With a window: each of the lead's rows takes the partner's latest row of its ID that is at most that long before it.

Each role returns the positions of its matched rows, in the order that they share.
"""

import numpy as np
from numpy.typing import NDArray

from ninefold.errors import ProtocolError
from ninefold.v1.psi_pb2 import Attributed, EventTimes
from ninefold.work.channel import Channel, Peer
from ninefold_matcher.alignment import check_added_rows
from ninefold_matcher.order import IdGroups

Integers = NDArray[np.int64]


async def lead(
    channel: Channel, partner: Peer, groups: IdGroups, shared: Integers, times: Integers, window: int
) -> Integers:
    """Learns the times of all the partner's rows of the shared IDs."""
    their_ids, their_times = _read_events(await channel.receive(partner, EventTimes), len(shared), partner)
    positions = groups.rows_of(shared)
    ids, own_times = np.repeat(np.arange(len(shared)), groups.sizes[shared]), times[positions]

    # Merged by ID and time, with the partner's rows first among equals, each own row follows the one that it takes.
    merged = np.lexsort((np.append(their_times, own_times), np.append(their_ids, ids)))
    is_own = merged >= len(their_ids)
    latest = np.empty(len(positions), np.int64)
    latest[merged[is_own] - len(their_ids)] = np.maximum.accumulate(np.where(is_own, -1, merged))[is_own]
    attributed = (latest >= 0) & (their_ids[latest] == ids) & (their_times[latest] >= own_times - window)
    await channel.send(partner, Attributed(events=latest[attributed].astype("<u4").tobytes()))
    return np.compress(attributed, positions)


async def partner(
    channel: Channel, lead: Peer, groups: IdGroups, shared: Integers, times: Integers, columns: int
) -> Integers:
    """Learns which of its rows were taken, and how often. Rows of one time keep their canonical order."""
    positions, counts = groups.rows_of(shared), groups.sizes[shared]
    positions = positions[np.lexsort((times[positions], np.repeat(np.arange(len(shared)), counts)))]
    events = EventTimes(counts=counts.astype("<u4").tobytes(), times=times[positions].astype("<i8").tobytes())
    await channel.send(lead, events)

    raw = (await channel.receive(lead, Attributed)).events
    chosen = np.frombuffer(raw[: len(raw) // 4 * 4], "<u4")
    if len(raw) % 4 or (chosen >= len(positions)).any():
        raise ProtocolError(f"{lead.party} attributed a row that this party never sent.")
    check_added_rows(len(chosen) - len(positions), columns, lead)
    return np.take(positions, chosen)


def _read_events(message: EventTimes, shared: int, sender: Peer) -> tuple[Integers, Integers]:
    """For each of the partner's rows, the number of its ID among the shared ones, and its time."""
    counts = np.frombuffer(message.counts, "<u4") if len(message.counts) == 4 * shared else None
    if counts is None or not counts.all() or 8 * int(counts.sum(dtype=np.uint64)) != len(message.times):
        raise ProtocolError(f"{sender.party} did not send some times for each shared ID.")
    ids, times = np.repeat(np.arange(shared), counts), np.frombuffer(message.times, "<i8")
    if ((times[1:] < times[:-1]) & (ids[1:] == ids[:-1])).any():
        raise ProtocolError(f"{sender.party} sent its times out of order.")
    return ids, times
