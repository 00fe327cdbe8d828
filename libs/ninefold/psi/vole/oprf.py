"""An oblivious pseudorandom function: the lead learns its outputs for its own keys, and the partner can find any.

The lead encodes its keys x in a store P that gives H(x) for each, and sends A + P. Since C = B + AΔ, the partner can
work out Decode(C, y) + Δ·(Decode(P, y) + H(y)) for any key y. Where the lead has y, that is Decode(C, y), which the
lead knows too. Anywhere else it holds a multiple of Δ, and its hash looks random to the lead.

Once the base transfers are done, neither role waits for an answer to one message before it sends the next.
"""

import secrets
from collections.abc import AsyncIterator

import pyarrow as pa

from ninefold.crypto.cmac import BLOCK_BYTES
from ninefold.psi.vole import okvs, silent
from ninefold.psi.vole.blocks import received
from ninefold.psi.vole.buckets import Buckets, Outputs
from ninefold.psi.vole.linear import multiplier
from ninefold.stage.channel import Channel, Peer
from ninefold.v1.psi_pb2 import MaskedStore, Seed


async def lead(channel: Channel, partner: Peer, keys: pa.Array, buckets: Buckets) -> AsyncIterator[Outputs]:
    """Learns the outputs for its keys, which must be distinct."""
    seed = await send_seed(channel, partner)
    shares = await silent.lead(channel, partner, seed, buckets.count * buckets.entries)
    a, c = (share.reshape(buckets.count, buckets.entries, 2) for share in shares)
    for number, bucket in enumerate(buckets.divide(keys, seed, buckets.keys)):
        rows = okvs.OkvsRows.of(bucket.keys, buckets.entries, bucket.seed)
        store = okvs.encode(rows, bucket.values(), buckets.entries)
        await channel.send(partner, MaskedStore(blocks=(a[number] ^ store).tobytes()))
        yield Outputs(bucket.indices, bucket.tags(okvs.decode(c[number], rows)))


async def partner(channel: Channel, lead: Peer, keys: pa.Array, buckets: Buckets) -> AsyncIterator[Outputs]:
    """Learns the outputs for its own keys, and nothing of the lead's."""
    seed = await receive_seed(channel, lead)
    delta, share = await silent.partner(channel, lead, seed, buckets.count * buckets.entries)
    b, times_delta = share.reshape(buckets.count, buckets.entries, 2), multiplier(delta)
    for number, bucket in enumerate(buckets.divide(keys, seed, buckets.tags)):
        rows = okvs.OkvsRows.of(bucket.keys, buckets.entries, bucket.seed)
        masked = received((await channel.receive(lead, MaskedStore)).blocks, lead, buckets.entries)
        decoded = okvs.decode(b[number], rows) ^ times_delta(okvs.decode(masked, rows) ^ bucket.values())
        yield Outputs(bucket.indices, bucket.tags(decoded))


async def send_seed(channel: Channel, partner: Peer) -> bytes:
    seed = secrets.token_bytes(BLOCK_BYTES)
    await channel.send(partner, Seed(seed=seed))
    return seed


async def receive_seed(channel: Channel, lead: Peer) -> bytes:
    return received((await channel.receive(lead, Seed)).seed, lead, 1).tobytes()
