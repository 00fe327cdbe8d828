"""A match that only counts. Each party learns how many IDs are shared, and not which.

Each party divides its IDs by a secret hash, and blinds all parts with one secret. The partner then returns the tags of
the lead's IDs sorted over the whole set, a range at a time, so that the lead cannot tell which ID a tag came from.
"""

import itertools
import secrets

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pydantic import BaseModel

from ninefold.errors import ProtocolError, TemporaryError
from ninefold.psi import ecdh, ristretto
from ninefold.v1.psi_pb2 import SharedCount, Tags
from ninefold.work.chores import Chore, Progress
from ninefold.work.crew import Crew
from ninefold.work.step import Step
from ninefold_matcher import spill
from ninefold_matcher.agreeing import Agreement
from ninefold_matcher.layout import Layout
from ninefold_matcher.pairing import load_within
from ninefold_matcher.partitioning import Part
from ninefold_matcher.spill import Extent

TAGS_A_RANGE = 1 << 22


class Swapped(BaseModel):
    ranges: list[Extent]
    """The tags of the peer's IDs."""
    bytes_sent: int


class Compared(BaseModel):
    shared_ids: int
    bytes_sent: int


class Swap(Chore[Swapped]):
    folder: str
    identity: str
    agreement: Agreement
    part: Part
    ids: list[Extent]
    ranges: int

    async def do(self, step: Step) -> Swapped:
        keys = load_within(step.storage, self.ids, self.part)["key"].combine_chunks()
        await self.agreement.open_part(step, self.part.number, len(keys))
        (peer,), sizes = step.peers, self.agreement.pairs[0].sizes
        if (layout := Layout.load(step.storage, self.folder)).identity != self.identity:
            raise TemporaryError("a worker of an earlier attempt has replaced the count's secret")
        secret = ristretto.scalar_from(layout.derive(self.agreement.name))
        tags = np.sort(await ecdh.swap(step.channel, peer, keys, sizes, step.progress, leads=step.leads, secret=secret))

        numbers = np.ndarray(len(tags), ">u2", tags, 0, tags.strides).astype(np.int64) * self.ranges >> 16
        column = pa.FixedSizeBinaryArray.from_buffers(pa.binary(tags.itemsize), len(tags), [None, pa.py_buffer(tags)])
        bounds = itertools.pairwise(numbers.searchsorted(np.arange(self.ranges + 1)))
        with spill.writer(step.storage, f"{self.name}-{secrets.token_hex(4)}") as file:  # each try has other padding
            ranges = [file.add(pa.table({"tag": column[start:end]})) for start, end in bounds]
        return Swapped(ranges=ranges, bytes_sent=step.channel.bytes_sent)


class Compare(Chore[Compared]):
    tags: list[Extent]

    async def do(self, step: Step) -> Compared:
        theirs, (peer,), shared = _as_numpy(spill.load(step.storage, self.tags)["tag"]), step.peers, 0
        if step.leads:
            own = (await step.channel.receive(peer, Tags)).tags
            if len(own) % theirs.itemsize:
                raise ProtocolError(f"{peer.party} sent a part of a tag.")
            shared = len(np.intersect1d(np.frombuffer(own, theirs.dtype), theirs))
        else:
            await step.channel.send(peer, Tags(tags=np.sort(theirs).tobytes()))
        return Compared(shared_ids=shared, bytes_sent=step.channel.bytes_sent)


async def count(
    step: Step, crew: Crew, layout: Layout, agreement: Agreement, ids: list[list[Extent]], progress: Progress
) -> Compared:
    """`ids` has those that overlap each part."""
    folder, sizes = f"{layout.folder}/{agreement.name}", agreement.pairs[0].sizes
    ranges = max(1, -(-max(sizes.lead, sizes.partner) // TAGS_A_RANGE))
    common = {"folder": layout.folder, "identity": layout.identity, "agreement": agreement, "ranges": ranges}
    swaps = [
        Swap.model_validate(
            common | {"name": f"{folder}/swapped/{number}", "part": (agreement.bits, number), "ids": own}
        )
        for number, own in enumerate(ids)
    ]
    await agreement.foresee(step, swaps)
    swapped = await crew.together(swaps, progress)
    compared = await crew.together(
        [
            Compare(name=f"{folder}/compared/{number}", tags=[one.ranges[number] for one in swapped])
            for number in range(ranges)
        ]
    )
    if step.leads:
        shared = sum(one.shared_ids for one in compared)
        await step.channel.send(step.partners[0], SharedCount(ids=shared))
    elif (shared := (await step.channel.receive(step.lead, SharedCount)).ids) > min(sizes.lead, sizes.partner):
        raise ProtocolError(f"{step.lead.party} counted more shared IDs than there can be.")
    sent = sum(one.bytes_sent for one in swapped) + sum(one.bytes_sent for one in compared)
    return Compared(shared_ids=shared, bytes_sent=sent)


def _as_numpy(column: pa.ChunkedArray) -> NDArray[np.bytes_]:
    tags, width = column.combine_chunks(), column.type.byte_width
    return np.frombuffer(tags.buffers()[1] or b"", f"S{width}", len(tags), tags.offset * width)
