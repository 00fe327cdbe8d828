"""One function for each role.

The lead encodes its keys x in a store P that gives H(x) for each, and sends A + P. Since C = B + AΔ, the partner can
work out Decode(C, y) + Δ·(Decode(P, y) + H(y)) for any key y. Where the lead has y, that is Decode(C, y), which the
lead knows too. Anywhere else it holds a multiple of Δ, and its hash looks random to the lead.
"""

import secrets
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ninefold.errors import ProtocolError, TemporaryError
from ninefold.psi.vole import okvs
from ninefold.psi.vole.blocks import BLOCK_BYTES, Blocks, Hash, derive_key, hash_rows, random_blocks, received
from ninefold.psi.vole.buckets import Buckets
from ninefold.psi.vole.linear import multiplier
from ninefold.psi.vole.silent import LeadSupply, PartnerSupply
from ninefold.v1.psi_pb2 import MaskedStore, Seed, SharedTags, Tags
from ninefold.work.channel import Channel, Peer


class _Unanswered(NamedTuple):
    indices: NDArray[np.intp]
    tags: Blocks


async def lead(
    channel: Channel, partner: Peer, ids: Sequence[str], their_count: int, progress: Callable[[float], None]
) -> NDArray[np.int64]:
    """Learns which of its IDs the partner has."""
    buckets, seed = Buckets(len(ids), their_count), secrets.token_bytes(BLOCK_BYTES)
    await channel.send(partner, Seed(seed=seed))
    supply, shared = await LeadSupply.begin(channel, partner, seed), np.zeros(len(ids), np.bool_)

    async def hear(bucket: _Unanswered) -> None:
        theirs = _read_tags(await channel.receive(partner, Tags), buckets, partner)
        own_places, their_places = _equal(_cut(bucket.tags, buckets), theirs)
        shared[bucket.indices[own_places]] = True
        flags = np.zeros(buckets.tags, np.bool_)
        flags[their_places] = True
        await channel.send(partner, SharedTags(flags=np.packbits(flags).tobytes()))

    last = None
    for number, (indices, keys) in enumerate(buckets.divide(ids, seed)):
        rows = okvs.Rows.of(keys, buckets.entries, seed)
        try:
            store = okvs.encode(rows, _values(keys, seed), buckets.entries)
        except okvs.Unsolvable:
            raise TemporaryError("a bucket could not be encoded, by a chance of one in a trillion") from None
        if last:  # The partner made those tags while this bucket was being encoded.
            await hear(last)
        a, c = np.hsplit(await supply.take(buckets.entries), 2)
        await channel.send(partner, MaskedStore(blocks=(a ^ store).tobytes()))
        last = _Unanswered(indices, _tags(okvs.decode(np.ascontiguousarray(c), rows), keys, seed))
        progress((number + 1) / buckets.count)
    if last:
        await hear(last)
    return np.flatnonzero(shared)


async def partner(
    channel: Channel, lead: Peer, ids: Sequence[str], their_count: int, progress: Callable[[float], None]
) -> NDArray[np.int64]:
    """Learns, on the lead's word, which of its IDs the lead has."""
    buckets, seed = Buckets(their_count, len(ids)), (await channel.receive(lead, Seed)).seed
    received(seed, lead, 1)
    supply, shared = await PartnerSupply.begin(channel, lead, seed), np.zeros(len(ids), np.bool_)
    times_delta = multiplier(supply.delta)

    for number, (indices, keys) in enumerate(buckets.divide(ids, seed)):
        rows, b = okvs.Rows.of(keys, buckets.entries, seed), await supply.take(buckets.entries)
        masked = received((await channel.receive(lead, MaskedStore)).blocks, lead, buckets.entries)
        of_b, of_masked = np.hsplit(okvs.decode(np.hstack([b, masked]), rows), 2)
        tags = _tags(of_b ^ times_delta(of_masked ^ _values(keys, seed)), keys, seed)

        padded = np.concatenate([tags, random_blocks(buckets.tags - len(tags))])
        order = np.argsort(padded[:, 0])  # which is as secret as a shuffle, and which the lead can search
        sent = padded.take(order, axis=0).view(np.uint8)[:, : buckets.tag_bytes]
        await channel.send(lead, Tags(tags=sent.tobytes()))
        places = order[_read_flags(await channel.receive(lead, SharedTags), buckets, lead)]
        if (places >= len(tags)).any():
            raise ProtocolError(f"{lead.party} named as shared an ID that this party never sent.")
        shared[indices[places]] = True
        progress((number + 1) / buckets.count)
    if shared.sum() > their_count:
        raise ProtocolError(f"{lead.party} named more shared IDs than it has.")
    return np.flatnonzero(shared)


def _values(keys: Blocks, seed: bytes) -> Blocks:
    return Hash(derive_key("value", seed))(keys)


def _tags(decoded: Blocks, keys: Blocks, seed: bytes) -> Blocks:
    return hash_rows(derive_key("tag", seed), keys, decoded)


def _cut(tags: Blocks, buckets: Buckets) -> Blocks:
    tags.view(np.uint8)[:, buckets.tag_bytes :] = 0
    return tags


def _read_tags(message: Tags, buckets: Buckets, sender: Peer) -> Blocks:
    if len(message.tags) != (due := buckets.tags * buckets.tag_bytes):
        raise ProtocolError(f"{sender.party} sent {len(message.tags):,} bytes of tags where {due:,} were due.")
    tags = np.zeros((buckets.tags, 2), np.uint64)
    tags.view(np.uint8)[:, : buckets.tag_bytes] = np.frombuffer(message.tags, np.uint8).reshape(-1, buckets.tag_bytes)
    if (tags[1:, 0] < tags[:-1, 0]).any():
        raise ProtocolError(f"{sender.party} sent its tags out of order.")
    return tags


def _read_flags(message: SharedTags, buckets: Buckets, sender: Peer) -> NDArray[np.bool_]:
    if len(message.flags) != -(-buckets.tags // 8):
        raise ProtocolError(f"{sender.party} did not say of each tag whether it is shared.")
    return np.unpackbits(np.frombuffer(message.flags, np.uint8), count=buckets.tags).view(np.bool_)


def _equal(ours: Blocks, theirs: Blocks) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """The places of equal tags in each. `theirs` are in the order of their first words, which may repeat."""
    own = np.argsort(ours[:, 0])
    places, found = np.searchsorted(theirs[:, 0], ours[own, 0]), [np.zeros((2, 0), np.intp)]
    while (inside := places < len(theirs)).any():
        own, places = own[inside], places[inside]
        first, second = (ours.take(own, axis=0) == theirs.take(places, axis=0)).T
        found.append(np.stack([own[first & second], places[first & second]]))
        own, places = own[first & ~second], places[first & ~second] + 1
    own_places, their_places = np.hstack(found)
    return own_places, their_places
