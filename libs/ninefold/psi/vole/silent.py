"""Silent vector OLE over GF(2^128) (Boyle et al., CCS 2019): any amount of C = B + AΔ, for very little traffic.

The lead gets A and C, and the partner Δ and B. Neither learns anything of the other's. Each batch spends one entry for
each position of its noise. Those of the first batch come from base transfers on the bits of Δ (Gilboa, Crypto 1999),
and each batch keeps back those of the next.
"""

import numpy as np

from ninefold.crypto.cmac import Blocks
from ninefold.psi.vole import code, transfers, trees
from ninefold.psi.vole.blocks import derive_key, random_blocks, received
from ninefold.psi.vole.code import DEPTH, TREES
from ninefold.psi.vole.linear import doublings
from ninefold.stage.channel import Channel, Peer
from ninefold.v1.psi_pb2 import FirstShares, TreeSums

_YIELD = code.OUTPUTS - TREES


async def lead(channel: Channel, partner: Peer, seed: bytes, count: int) -> tuple[Blocks, Blocks]:
    """Learns A and C."""
    base = await transfers.offer_base(channel, partner, 256)
    values, batches = random_blocks(TREES), -(-count // _YIELD)
    zeros, ones = (np.stack([pair[side].draw(TREES) for pair in base[:128]]) for side in (0, 1))
    await channel.send(partner, FirstShares(blocks=(zeros ^ ones ^ doublings(values)).tobytes()))
    choices, pads = await transfers.choose(channel, partner, base[128:], batches * DEPTH * TREES, seed)

    kept_a, kept_c, each = values, np.bitwise_xor.reduce(zeros), np.arange(TREES)
    a, c = (np.empty((batches, _YIELD, 2), np.uint64) for _ in range(2))
    leaves = np.empty((1 << DEPTH, TREES, 2), np.uint64)
    for number, (sides, pad) in enumerate(zip(np.split(choices, batches), np.split(pads, batches), strict=True)):
        message = await channel.receive(partner, TreeSums)
        sums = received(message.sides, partner, 2, DEPTH * TREES)[sides, np.arange(len(sides))] ^ pad
        unknown = trees.regrow(leaves, sides.reshape(DEPTH, TREES), sums.reshape(DEPTH, TREES, 2), _of(seed, number))
        # The partner's leaf plus its B. Adding C makes that the leaf plus AΔ.
        leaves[unknown, each] = received(message.leaves, partner, TREES) ^ np.bitwise_xor.reduce(leaves) ^ kept_c
        kept_a, a[number] = np.split(code.compress_sparse(unknown * TREES + each, kept_a), [TREES])
        kept_c, c[number] = np.split(code.compress(leaves.reshape(code.LENGTH, 2)), [TREES])
    return a.reshape(-1, 2)[:count], c.reshape(-1, 2)[:count]


async def partner(channel: Channel, lead: Peer, seed: bytes, count: int) -> tuple[Blocks, Blocks]:
    """Learns Δ and B."""
    secrets, batches = random_blocks(2), -(-count // _YIELD)
    bits = transfers.bits_of(secrets)
    base = await transfers.choose_base(channel, lead, bits)
    masked = received((await channel.receive(lead, FirstShares)).blocks, lead, 128, TREES)
    shares = np.stack([generator.draw(TREES) for generator in base[:128]]) ^ masked * bits[:128, None, None]
    pads = await transfers.offer(channel, lead, base[128:], secrets[1:], batches * DEPTH * TREES, seed)

    kept, b = np.bitwise_xor.reduce(shares), np.empty((batches, _YIELD, 2), np.uint64)
    leaves = np.empty((1 << DEPTH, TREES, 2), np.uint64)
    for number, pad in enumerate(np.split(pads, batches, axis=1)):
        sums = trees.grow(leaves, _of(seed, number))
        sides, whole = sums.reshape(2, -1, 2) ^ pad, sums[0, -1] ^ sums[1, -1]
        await channel.send(lead, TreeSums(sides=sides.tobytes(), leaves=(whole ^ kept).tobytes()))
        kept, b[number] = np.split(code.compress(leaves.reshape(code.LENGTH, 2)), [TREES])
    return secrets[:1], b.reshape(-1, 2)[:count]


def _of(seed: bytes, batch: int) -> bytes:
    return derive_key("batch", seed, batch.to_bytes(4))
