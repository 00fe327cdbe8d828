"""An oblivious pseudorandom function from oblivious transfers alone (Pinkas, Rosulek, Trieu and Yanai, Eurocrypt 2020).

It has the roles of `vole.oprf`, sends three times as much, and assumes only Diffie-Hellman, AES and SHA-256.

The lead encodes its keys x in a store D that gives a code word C(x) of 512 pseudorandom bits for each (Kolesnikov et
al., CCS 2016). By extending 512 transfers the lead gets T, and the partner Q = T + D·s, bit by bit, with its secret s.
The output for a key y is a hash of Decode(Q, y) + C(y)·s. Where the lead has y, that is Decode(T, y). Anywhere else it
also holds about half the bits of s, and fewer than 128 of them by a chance of 2^-102.
"""

import hashlib
from collections.abc import AsyncIterator

import numpy as np
import pyarrow as pa

from ninefold.crypto.cmac import BLOCK_BYTES, Blocks
from ninefold.psi.vole import okvs, transfers
from ninefold.psi.vole.blocks import Generator, Hash, derive_key, random_blocks, received
from ninefold.psi.vole.buckets import Bucket, Buckets, Outputs
from ninefold.psi.vole.oprf import receive_seed, send_seed
from ninefold.stage.channel import Channel, Peer
from ninefold.v1.psi_pb2 import MaskedStore

_BLOCKS = 4
"""The blocks of a code word. Arrays have them along their first axis."""


async def lead(channel: Channel, partner: Peer, keys: pa.Array, buckets: Buckets) -> AsyncIterator[Outputs]:
    """Learns the outputs for its keys, which must be distinct."""
    seed, secret = await send_seed(channel, partner), random_blocks(1)
    base = await transfers.choose_base(channel, partner, transfers.bits_of(secret))
    zeros, ones = map(_generators, await transfers.offer(channel, partner, base, secret, 128 * _BLOCKS, seed))
    for bucket in buckets.divide(keys, seed, buckets.keys):
        rows, t = okvs.OkvsRows.of(bucket.keys, buckets.entries, bucket.seed), _draw(zeros, buckets.entries)
        store = np.stack([okvs.encode(rows, values, buckets.entries) for values in _code_words(bucket)])
        await channel.send(partner, MaskedStore(blocks=(store ^ t ^ _draw(ones, buckets.entries)).tobytes()))
        yield _hashed(bucket, _decode(t, rows))


async def partner(channel: Channel, lead: Peer, keys: pa.Array, buckets: Buckets) -> AsyncIterator[Outputs]:
    """Learns the outputs for its own keys, and nothing of the lead's."""
    seed = await receive_seed(channel, lead)
    base = await transfers.offer_base(channel, lead, 128)
    choices, pads = await transfers.choose(channel, lead, base, 128 * _BLOCKS, seed)
    s, chosen = np.packbits(choices, bitorder="little").view(np.uint64).reshape(_BLOCKS, 1, 2), _generators(pads)
    for bucket in buckets.divide(keys, seed, buckets.tags):
        rows = okvs.OkvsRows.of(bucket.keys, buckets.entries, bucket.seed)
        masked = received((await channel.receive(lead, MaskedStore)).blocks, lead, _BLOCKS, buckets.entries)
        q = _draw(chosen, buckets.entries) ^ (masked & s)
        yield _hashed(bucket, _decode(q, rows) ^ (_code_words(bucket) & s))


def _generators(pads: Blocks) -> list[Generator]:
    return [Generator(pad.tobytes()) for pad in pads]


def _draw(generators: list[Generator], entries: int) -> Blocks:
    """Each generator gives one bit of every entry."""
    columns = np.stack([generator.draw(-(-entries // 128)) for generator in generators])
    return np.stack([transfers.transposed(some)[:entries] for some in np.split(columns, _BLOCKS)])


def _code_words(bucket: Bucket) -> Blocks:
    return np.stack([Hash(derive_key("word", bucket.seed, bytes([block])))(bucket.keys) for block in range(_BLOCKS)])


def _decode(entries: Blocks, rows: okvs.OkvsRows) -> Blocks:
    return np.stack([okvs.decode(some, rows) for some in entries])


def _hashed(bucket: Bucket, decoded: Blocks) -> Outputs:
    """Hashes each key together with its word."""
    texts = np.concatenate([bucket.keys, *decoded], axis=1).view(f"V{BLOCK_BYTES * (1 + _BLOCKS)}").ravel().tolist()
    digests = b"".join([hashlib.sha256(bucket.seed + text).digest() for text in texts])
    return Outputs(bucket.indices, np.frombuffer(digests, np.uint64).reshape(-1, 4)[:, :2].copy())
