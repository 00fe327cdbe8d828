"""One function for each role. An ID's tag is the output for it of the oblivious function in `oprf`."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from ninefold.psi.sizes import Sizes
from ninefold.psi.slots import NONE, Found, Indices
from ninefold.psi.vole import oprf, tags
from ninefold.psi.vole.buckets import Buckets
from ninefold.stage.channel import Channel, Peer


async def lead(
    channel: Channel, partner: Peer, ids: pa.Array, sizes: Sizes, progress: Callable[[float], None]
) -> Found:
    """Learns which of its IDs the partner has."""
    buckets, outputs = Buckets(sizes), []
    async for some in oprf.lead(channel, partner, ids, buckets):
        outputs.append(some)
        progress(len(outputs) / buckets.count)

    slots = np.full(len(ids), NONE)
    for number, (indices, own) in enumerate(outputs):
        own.view(np.uint8)[:, buckets.tag_bytes :] = 0
        own_at, their_at = tags.equal(own, await tags.receive(channel, partner, buckets.tags, buckets.tag_bytes))
        slots[indices[own_at]] = number * buckets.tags + their_at
    return Found(slots, buckets.count * buckets.tags)


async def partner(
    channel: Channel, lead: Peer, ids: pa.Array, sizes: Sizes, progress: Callable[[float], None]
) -> Indices:
    """The partner learns nothing here. Returns the index of each slot's ID."""
    buckets, owners = Buckets(sizes), []
    async for indices, own in oprf.partner(channel, lead, ids, buckets):
        order = await tags.send(channel, lead, own, buckets.tags, buckets.tag_bytes)
        owners.append(np.append(indices, np.full(buckets.tags - len(own), NONE))[order])
        progress(len(owners) / buckets.count)
    return np.concatenate(owners)


def most_ids(sizes: Sizes) -> tuple[int, int]:
    """How many IDs one part could carry each way. A store gives no more chosen values than it has entries."""
    buckets = Buckets(sizes)
    return buckets.count * buckets.entries, buckets.count * buckets.tags
