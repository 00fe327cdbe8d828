"""Matches one part with the other parties: finds the IDs that all share, and from them the rows."""

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from ninefold.jobs.match import alignment, attribution, spill
from ninefold.jobs.match.agreeing import Agreement
from ninefold.jobs.match.partitioning import Part
from ninefold.jobs.match.spill import Extent
from ninefold.psi import slots
from ninefold.psi.protocols import PROTOCOLS
from ninefold.psi.slots import Indices
from ninefold.stage.channel import Peer
from ninefold.stage.context import StageContext
from ninefold.stage.orders import Progress, between
from ninefold.stage.subtasks import Subtask
from ninefold.storage.base import Storage


class Paired(BaseModel):
    chosen: Extent
    """The matched rows in the order that the parties share, as runs.

    A run has the `hash` of its ID, the row index of its `start`, and a `count`. At the lead it is so many rows, and at
    a partner one row so many times.
    """
    shared_ids: int
    matched: int
    bytes_sent: int


class Pair(Subtask[Paired], stored_as="Pair"):
    agreement: Agreement
    part: Part
    ids: list[Extent]
    window: int | None
    columns: int

    async def do(self, context: StageContext) -> Paired:
        offered = load_within(context.storage, self.ids, self.part)
        await self.agreement.open_part(context, self.part.number, len(offered))
        role, matching = self._lead if context.leads else self._partner, 1 if self.window is None else 0.5
        shared = await role(context, offered["key"].combine_chunks(), between(context.progress, 0, matching))

        ids, shares = offered.drop_columns("key").take(shared), self.columns << self.part.bits
        hashes, starts, counts = (
            ids["hash"].to_numpy(),
            *(ids[n].to_numpy().astype(np.int64) for n in ("start", "count")),
        )
        if self.window is not None:
            events, progress = attribution.Timelines(counts, _times(ids)), between(context.progress, matching, 1)
            oprfs = {Peer(pair.peer): PROTOCOLS[pair.protocol].oprf for pair in self.agreement.pairs}
            if context.leads:
                chosen = await attribution.lead(context.channel, oprfs, events, self.window, progress)
            else:
                lead, tick = context.lead, attribution.tick_of(_times(offered))  # so that it tells of no shared ID
                chosen = await attribution.partner(
                    context.channel, lead, oprfs[lead], events, self.window, progress, tick=tick, shares=shares
                )
            hashes, starts = np.repeat(hashes, counts)[chosen], alignment.spread(starts, counts)[chosen]
            counts = np.ones_like(starts)
        elif context.leads:
            await alignment.lead(context.channel, context.partners, counts)
        else:
            counts = await alignment.partner(context.channel, context.lead, len(shared), shares)

        runs = pa.table({"hash": hashes, "start": starts.astype(np.uint32), "count": counts.astype(np.uint32)})
        with spill.writer(context.storage, self.name) as file:
            stored = file.add(runs)
        return Paired(
            chosen=stored, shared_ids=len(ids), matched=int(counts.sum()), bytes_sent=context.channel.bytes_sent
        )

    async def _lead(self, context: StageContext, keys: pa.Array, report: Progress) -> Indices:
        """Learns which of its IDs each partner has. It tells them only those that all have."""
        pairs, found = self.agreement.pairs, dict[Peer, slots.Found]()

        def progress(share: float) -> None:
            report((len(found) + share) / len(pairs))

        for pair in pairs:
            partner = Peer(pair.peer)
            found[partner] = await PROTOCOLS[pair.protocol].lead(context.channel, partner, keys, pair.sizes, progress)
        shared = np.flatnonzero(np.logical_and.reduce([one.slots != slots.NONE for one in found.values()]))
        for partner, one in found.items():
            await slots.tell(context.channel, partner, one, shared)
        return shared

    async def _partner(self, context: StageContext, keys: pa.Array, report: Progress) -> Indices:
        """Learns, on the lead's word, which of its IDs every party has."""
        (pair,) = self.agreement.pairs
        owners = await PROTOCOLS[pair.protocol].partner(context.channel, context.lead, keys, pair.sizes, report)
        return await slots.hear(context.channel, context.lead, owners, pair.sizes.padded[0])


def _times(ids: pa.Table) -> alignment.Integers:
    times: alignment.Integers = ids["times"].combine_chunks().flatten().to_numpy()
    return times


def load_within(storage: Storage, extents: list[Extent], part: Part) -> pa.Table:
    """Loads the rows of one part, from tables that are sorted by their column `hash`."""
    table = spill.load(storage, extents)
    return table[part.within(table["hash"].to_numpy())]
