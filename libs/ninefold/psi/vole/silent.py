"""Silent vector OLE over GF(2^128) (Boyle et al., CCS 2019): any amount of C = B + AΔ, for very little traffic.

The lead gets A and C, and the partner Δ and B. Neither learns anything of the other's. Each batch spends one entry for
each position of its noise. Those of the first batch come from base transfers on the bits of Δ (Gilboa, Crypto 1999),
and each batch keeps back those of the next.
"""

from typing import Self

import numpy as np

from ninefold.psi.vole import code, transfers, trees
from ninefold.psi.vole.blocks import Blocks, derive_key, random_blocks, received
from ninefold.psi.vole.code import DEPTH, TREES
from ninefold.psi.vole.linear import doublings
from ninefold.v1.psi_pb2 import FirstShares, TreeSums
from ninefold.work.channel import Channel, Peer


class _Supply:
    def __init__(self, channel: Channel, peer: Peer, seed: bytes, first: Blocks) -> None:
        self._seed = seed
        self._channel = channel
        self._peer = peer
        self._kept, self._ready = first, first[:0]

    async def take(self, count: int) -> Blocks:
        """Entries that have not been used. Both parties must take the same counts."""
        while len(self._ready) < count:
            self._seed = derive_key("next batch", self._seed)
            batch = code.compress(await self._noise(self._kept))
            self._kept, self._ready = batch[:TREES], np.concatenate([self._ready, batch[TREES:]])
        taken, self._ready = self._ready[:count], self._ready[count:]
        return taken

    async def _noise(self, spent: Blocks) -> Blocks:
        raise NotImplementedError


class LeadSupply(_Supply):
    """An entry is A and C, side by side."""

    _chooser: transfers.Chooser

    @classmethod
    async def begin(cls, channel: Channel, partner: Peer, seed: bytes) -> Self:
        base = await transfers.offer_base(channel, partner, 256)
        values = random_blocks(TREES)
        zeros, ones = (np.stack([pair[side].draw(TREES) for pair in base[:128]]) for side in (0, 1))
        await channel.send(partner, FirstShares(blocks=(zeros ^ ones ^ doublings(values)).tobytes()))
        supply = cls(channel, partner, seed, np.hstack([values, np.bitwise_xor.reduce(zeros)]))
        supply._chooser = transfers.Chooser(base[128:])
        return supply

    async def _noise(self, spent: Blocks) -> Blocks:
        choices, pads = await self._chooser.transfer(self._channel, self._peer, DEPTH * TREES)
        message = await self._channel.receive(self._peer, TreeSums)
        sums = received(message.sides, self._peer, 2, DEPTH * TREES)[choices, np.arange(len(choices))] ^ pads
        leaves, unknown = trees.regrow(choices.reshape(DEPTH, TREES), sums.reshape(DEPTH, TREES, 2), self._seed)
        noise = np.concatenate([np.zeros_like(leaves), leaves], axis=2)
        # The partner's leaf plus its B. Adding C makes that the leaf plus AΔ.
        masked = received(message.leaves, self._peer, TREES) ^ np.bitwise_xor.reduce(leaves)
        noise[unknown, np.arange(TREES)] = np.hstack([spent[:, :2], masked ^ spent[:, 2:]])
        return noise.reshape(code.LENGTH, 4)


class PartnerSupply(_Supply):
    """An entry is B."""

    delta: Blocks
    _offerer: transfers.Offerer

    @classmethod
    async def begin(cls, channel: Channel, lead: Peer, seed: bytes) -> Self:
        secrets = random_blocks(2)
        bits = transfers.bits_of(secrets)
        base = await transfers.choose_base(channel, lead, bits)
        masked = received((await channel.receive(lead, FirstShares)).blocks, lead, 128, TREES)
        shares = np.stack([generator.draw(TREES) for generator in base[:128]]) ^ masked * bits[:128, None, None]
        supply = cls(channel, lead, seed, np.bitwise_xor.reduce(shares))
        supply.delta, supply._offerer = secrets[:1], transfers.Offerer(base[128:], secrets[1:])
        return supply

    async def _noise(self, spent: Blocks) -> Blocks:
        leaves, sums = trees.grow(TREES, DEPTH, self._seed)
        pads = await self._offerer.transfer(self._channel, self._peer, DEPTH * TREES)
        sides, whole = sums.reshape(2, -1, 2) ^ np.stack(pads), sums[0, -1] ^ sums[1, -1]
        await self._channel.send(self._peer, TreeSums(sides=sides.tobytes(), leaves=(whole ^ spent).tobytes()))
        return leaves.reshape(code.LENGTH, 2)
