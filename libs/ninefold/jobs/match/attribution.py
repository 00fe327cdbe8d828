"""With a window: each of the lead's rows takes the partner's latest row of its ID that is at most that long before it.

A role is given the number of rows of each shared ID and all their times. It returns the indices of the matched ones
among them, in the order that the parties share.
"""

import numpy as np

from ninefold.errors import ProtocolError
from ninefold.jobs.match.alignment import Integers, check_added_rows
from ninefold.stage.channel import Channel, Peer
from ninefold.v1.psi_pb2 import Attributed, EventTimes


async def lead(channel: Channel, partners: list[Peer], counts: Integers, times: Integers, window: int) -> Integers:
    """Learns the times of all the partners' rows of the shared IDs. A row must find one at every partner."""
    ids, attributed, taken = np.repeat(np.arange(len(counts)), counts), np.ones(len(times), np.bool_), []
    for partner in partners:
        their_ids, their_times = _read_events(await channel.receive(partner, EventTimes), len(counts), partner)
        # Merged by ID and time, with the partner's rows first among equals, each own row follows the one that it takes.
        merged = np.lexsort((np.append(their_times, times), np.append(their_ids, ids)))
        is_own = merged >= len(their_ids)
        latest = np.empty(len(times), np.int64)
        latest[merged[is_own] - len(their_ids)] = np.maximum.accumulate(np.where(is_own, -1, merged))[is_own]
        attributed &= (latest >= 0) & (their_ids[latest] == ids) & (their_times[latest] >= times - window)
        taken.append(latest)
    for partner, latest in zip(partners, taken, strict=True):
        await channel.send(partner, Attributed(events=latest[attributed].astype("<u4").tobytes()))
    return np.flatnonzero(attributed)


async def partner(channel: Channel, lead: Peer, counts: Integers, times: Integers, shares: int) -> Integers:
    """Learns which of its rows were taken, and how often. The times of an ID ascend."""
    await channel.send(lead, EventTimes(counts=counts.astype("<u4").tobytes(), times=times.astype("<i8").tobytes()))
    raw = (await channel.receive(lead, Attributed)).events
    check_added_rows(len(raw) // 4 - len(times), len(counts), shares, lead)
    chosen = np.frombuffer(raw[: len(raw) // 4 * 4], "<u4").astype(np.int64)
    if len(raw) % 4 or (chosen >= len(times)).any():
        raise ProtocolError(f"{lead.party} attributed a row that this party never sent.")
    if (np.diff(np.cumsum(counts).searchsorted(chosen, "right")) < 0).any():
        raise ProtocolError(f"{lead.party} attributed rows out of the order of their IDs.")
    return chosen


def _read_events(message: EventTimes, shared: int, sender: Peer) -> tuple[Integers, Integers]:
    """For each of the partner's rows, the number of its ID among the shared ones, and its time."""
    counts = np.frombuffer(message.counts, "<u4") if len(message.counts) == 4 * shared else None
    if counts is None or not counts.all() or 8 * int(counts.sum(dtype=np.uint64)) != len(message.times):
        raise ProtocolError(f"{sender.party} did not send some times for each shared ID.")
    ids, times = np.repeat(np.arange(shared), counts), np.frombuffer(message.times, "<i8")
    if ((times[1:] < times[:-1]) & (ids[1:] == ids[:-1])).any():
        raise ProtocolError(f"{sender.party} sent its times out of order.")
    return ids, times
