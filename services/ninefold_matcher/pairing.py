"""Matches one part with the other parties: finds the IDs that all share, and from them the rows."""

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from ninefold.psi import slots
from ninefold.psi.protocols import PROTOCOLS
from ninefold.psi.slots import Indices
from ninefold.storage.base import Storage
from ninefold.work.channel import Peer
from ninefold.work.chores import Chore
from ninefold.work.step import Step
from ninefold_matcher import alignment, attribution, spill
from ninefold_matcher.agreeing import Agreement
from ninefold_matcher.partitioning import Part
from ninefold_matcher.spill import Extent


class Paired(BaseModel):
    chosen: Extent
    """The matched rows in the order that the parties share, as runs: the `hash` of a run's ID, the place of its
    `start`, and its `count`. At the lead a run is so many rows, and at a partner one row so many times."""
    shared_ids: int
    matched: int
    bytes_sent: int


class Pair(Chore[Paired]):
    agreement: Agreement
    part: Part
    ids: list[Extent]
    window: int | None
    columns: int

    async def do(self, step: Step) -> Paired:
        ids = load_within(step.storage, self.ids, self.part)
        await self.agreement.open_part(step, self.part.number, len(ids))
        shared = await (self._lead if step.leads else self._partner)(step, ids["key"].combine_chunks())

        ids, shares = ids.drop_columns("key").take(shared), self.columns << self.part.bits
        hashes, starts, counts = (
            ids["hash"].to_numpy(),
            *(ids[n].to_numpy().astype(np.int64) for n in ("start", "count")),
        )
        if self.window is not None:
            times = ids["times"].combine_chunks().flatten().to_numpy()
            if step.leads:
                chosen = await attribution.lead(step.channel, step.partners, counts, times, self.window)
            else:
                chosen = await attribution.partner(step.channel, step.lead, counts, times, shares)
            hashes, starts = np.repeat(hashes, counts)[chosen], alignment.spread(starts, counts)[chosen]
            counts = np.ones_like(starts)
        elif step.leads:
            await alignment.lead(step.channel, step.partners, counts)
        else:
            counts = await alignment.partner(step.channel, step.lead, len(shared), shares)

        runs = pa.table({"hash": hashes, "start": starts.astype(np.uint32), "count": counts.astype(np.uint32)})
        with spill.writer(step.storage, self.name) as file:
            stored = file.add(runs)
        return Paired(chosen=stored, shared_ids=len(ids), matched=int(counts.sum()), bytes_sent=step.channel.bytes_sent)

    async def _lead(self, step: Step, keys: pa.Array) -> Indices:
        """Learns which of its IDs each partner has. It tells them only those that all have."""
        pairs, found = self.agreement.pairs, dict[Peer, slots.Found]()

        def progress(share: float) -> None:
            step.progress((len(found) + share) / len(pairs))

        for pair in pairs:
            partner = Peer(pair.peer)
            found[partner] = await PROTOCOLS[pair.protocol].lead(step.channel, partner, keys, pair.sizes, progress)
        shared = np.flatnonzero(np.logical_and.reduce([one.slots != slots.NONE for one in found.values()]))
        for partner, one in found.items():
            await slots.tell(step.channel, partner, one, shared)
        return shared

    async def _partner(self, step: Step, keys: pa.Array) -> Indices:
        """Learns, on the lead's word, which of its IDs every party has."""
        (pair,) = self.agreement.pairs
        owners = await PROTOCOLS[pair.protocol].partner(step.channel, step.lead, keys, pair.sizes, step.progress)
        return await slots.hear(step.channel, step.lead, owners, pair.sizes.padded[0])


def load_within(storage: Storage, extents: list[Extent], part: Part) -> pa.Table:
    """From tables in the order of their column `hash`, what lies in one part."""
    table = spill.load(storage, extents)
    return table[part.within(table["hash"].to_numpy())]
