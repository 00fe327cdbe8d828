"""One function for each role.

The lead encodes its keys x in a store P that gives H(x) for each, and sends A + P. Since C = B + AΔ, the partner can
work out Decode(C, y) + Δ·(Decode(P, y) + H(y)) for any key y. Where the lead has y, that is Decode(C, y), which the
lead knows too. Anywhere else it holds a multiple of Δ, and its hash looks random to the lead.

Once the base transfers are done, neither role waits for an answer to one message before it sends the next.
"""

import secrets
from collections.abc import Callable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ninefold.crypto.cmac import BLOCK_BYTES, Blocks
from ninefold.errors import ProtocolError, TemporaryError
from ninefold.psi.sizes import Sizes
from ninefold.psi.slots import NONE, Found, Indices, receive_tags
from ninefold.psi.vole import okvs, silent
from ninefold.psi.vole.blocks import random_blocks, received
from ninefold.psi.vole.buckets import Buckets
from ninefold.psi.vole.linear import multiplier
from ninefold.sorting import ascending
from ninefold.stage.channel import Channel, Peer
from ninefold.v1.psi_pb2 import MaskedStore, Seed, Tags


async def lead(
    channel: Channel, partner: Peer, ids: pa.Array, sizes: Sizes, progress: Callable[[float], None]
) -> Found:
    """Learns which of its IDs the partner has."""
    buckets, seed = Buckets(sizes), secrets.token_bytes(BLOCK_BYTES)
    await channel.send(partner, Seed(seed=seed))
    shares = await silent.lead(channel, partner, seed, buckets.count * buckets.entries)
    a, c = (share.reshape(buckets.count, buckets.entries, 2) for share in shares)

    own_tags = []
    for number, bucket in enumerate(buckets.divide(ids, seed, buckets.keys)):
        rows = okvs.OkvsRows.of(bucket.keys, buckets.entries, bucket.seed)
        try:
            store = okvs.encode(rows, bucket.values(), buckets.entries)
        except okvs.Unsolvable:
            raise TemporaryError("a bucket could not be encoded, by a chance of one in a trillion") from None
        await channel.send(partner, MaskedStore(blocks=(a[number] ^ store).tobytes()))
        own_tags.append((bucket.indices, bucket.tags(okvs.decode(c[number], rows))))
        progress((number + 1) / buckets.count)

    slots = np.full(len(ids), NONE)
    for number, (indices, tags) in enumerate(own_tags):
        tags.view(np.uint8)[:, buckets.tag_bytes :] = 0
        own_at, their_at = _equal(tags, await _receive_tags(channel, partner, buckets))
        slots[indices[own_at]] = number * buckets.tags + their_at
    return Found(slots, buckets.count * buckets.tags)


async def partner(
    channel: Channel, lead: Peer, ids: pa.Array, sizes: Sizes, progress: Callable[[float], None]
) -> Indices:
    """The partner learns nothing here. Returns the index of each slot's ID."""
    buckets, seed = Buckets(sizes), (await channel.receive(lead, Seed)).seed
    received(seed, lead, 1)
    delta, share = await silent.partner(channel, lead, seed, buckets.count * buckets.entries)
    b, times_delta = share.reshape(buckets.count, buckets.entries, 2), multiplier(delta)

    owners = np.empty((buckets.count, buckets.tags), np.int64)
    for number, bucket in enumerate(buckets.divide(ids, seed, buckets.tags)):
        rows = okvs.OkvsRows.of(bucket.keys, buckets.entries, bucket.seed)
        masked = received((await channel.receive(lead, MaskedStore)).blocks, lead, buckets.entries)
        tags = bucket.tags(okvs.decode(b[number], rows) ^ times_delta(okvs.decode(masked, rows) ^ bucket.values()))

        padding = buckets.tags - len(tags)
        padded = np.concatenate([tags, random_blocks(padding)])
        order = ascending(padded[:, 0])  # which is as secret as a shuffle, and which the lead can search
        cut = np.ndarray(buckets.tags, f"V{buckets.tag_bytes}", padded.take(order, axis=0), 0, (BLOCK_BYTES,))
        await channel.send(lead, Tags(tags=cut.tobytes()))
        owners[number] = np.append(bucket.indices, np.full(padding, NONE))[order]
        progress((number + 1) / buckets.count)
    return owners.reshape(-1)


def most_ids(sizes: Sizes) -> tuple[int, int]:
    """How many IDs one part could carry each way. A store gives no more chosen values than it has entries."""
    buckets = Buckets(sizes)
    return buckets.count * buckets.entries, buckets.count * buckets.tags


async def _receive_tags(channel: Channel, partner: Peer, buckets: Buckets) -> Blocks:
    raw, kind = await receive_tags(channel, partner, buckets.tags * buckets.tag_bytes), f"V{buckets.tag_bytes}"
    tags = np.zeros((buckets.tags, 2), np.uint64)
    np.ndarray(buckets.tags, kind, tags, 0, (BLOCK_BYTES,))[:] = np.frombuffer(raw, kind)
    if (tags[1:, 0] < tags[:-1, 0]).any():
        raise ProtocolError(f"{partner.party} sent its tags out of order.")
    return tags


def _equal(ours: Blocks, theirs: Blocks) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Returns the indices of equal tags in both arrays. `theirs` are sorted by their first words, which may repeat."""
    own = ascending(ours[:, 0])
    at, found = np.searchsorted(theirs[:, 0], ours[own, 0]), [np.zeros((2, 0), np.intp)]
    while (inside := at < len(theirs)).any():
        own, at = own[inside], at[inside]
        first, second = (ours.take(own, axis=0) == theirs.take(at, axis=0)).T
        equal, again = np.flatnonzero(first & second), np.flatnonzero(first & ~second)
        found.append(np.stack([own[equal], at[equal]]))
        own, at = own[again], at[again] + 1
    own_at, their_at = np.hstack(found)
    return own_at, their_at
