"""The forward half of `encrypted.ends`, for a few rows at a time. The lead's encrypted share crosses once."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ninefold.errors import ProtocolError
from ninefold.learn.encoder import Records
from ninefold.learn.encrypted import bfv
from ninefold.learn.encrypted.bfv import Numbers
from ninefold.learn.encrypted.ends import _OUTPUT_BITS as OUTPUT_BITS
from ninefold.learn.encrypted.ends import _in_rows as in_rows
from ninefold.learn.encrypted.ends import _reading as reading
from ninefold.learn.encrypted.packing import Packing, blocks, grid, polynomial
from ninefold.learn.encrypted.source import Source
from ninefold.v1.learn_pb2 import Ciphertexts, PublicKey, SourceInputs
from ninefold.work.channel import Channel, Peer

_USUAL_ROWS = 16


class EncryptedReceiver:
    def __init__(self, channel: Channel, partner: Peer, owner: bfv.Owner, shape: tuple[int, ...]) -> None:
        self._channel, self._partner, self._owner, self._width = channel, partner, owner, shape[1]
        self.packing = Packing.cheapest(_USUAL_ROWS, *shape)

    @classmethod
    async def open(cls, channel: Channel, partner: Peer, share: Numbers) -> Self:
        owner = bfv.Owner()
        await channel.send(partner, PublicKey(key=owner.public_key))
        if not 1 <= (inputs := (await channel.receive(partner, SourceInputs)).count) <= len(share):
            raise ProtocolError(f"{partner.party} has more inputs than an encrypted layer takes, or none.")
        end = cls(channel, partner, owner, share[:inputs].shape)
        layout = end.packing.weights
        values = [owner.encrypt(polynomial(block, layout)) for row in blocks(share[:inputs], layout) for block in row]
        await channel.send(partner, Ciphertexts(values=values))
        return end

    async def receive(self, rows: int) -> NDArray[np.float32]:
        message, layout = await self._channel.receive(self._partner, Ciphertexts), self.packing.activations
        with reading(self._partner):
            values = in_rows(message, self._partner, 0, grid((rows, self._width), layout))
            fixed = np.block([[self._owner.decrypt(value, layout) for value in row] for row in values])
        return np.asarray(bfv.signed(fixed[:rows, : self._width]) / 2**OUTPUT_BITS, np.float32)


class EncryptedSender:
    _weights: list[list[Any]]

    def __init__(self, channel: Channel, lead: Peer, source: Source, multiplier: bfv.Multiplier) -> None:
        self._channel, self._lead, self._source, self._multiplier = channel, lead, source, multiplier
        self._packing = Packing.cheapest(_USUAL_ROWS, *source.share.shape)

    @classmethod
    async def open(cls, channel: Channel, lead: Peer, weights: dict[str, Tensor]) -> Self:
        with reading(lead):
            end = cls(channel, lead, Source(weights), bfv.Multiplier((await channel.receive(lead, PublicKey)).key))
            await channel.send(lead, SourceInputs(count=len(end._source.share)))
            shape = grid(end._source.share.shape, end._packing.weights)
            rows = in_rows(await channel.receive(lead, Ciphertexts), lead, 0, shape)
            end._weights = [list(map(end._multiplier.secret_factor, column)) for column in zip(*rows, strict=True)]
        return end

    async def send(self, records: Records) -> None:
        """Random numbers hide the coefficients that hold no cell of the product."""
        inputs, multiplier, packing = self._source.fixed_inputs(records), self._multiplier, self._packing
        values, addend = [], blocks(inputs @ self._source.share.numpy(), packing.activations)
        for row, addends in zip(blocks(inputs, packing.features), addend, strict=True):
            own = [multiplier.own_factor(polynomial(block, packing.features)) for block in row]
            for column, block in zip(self._weights, addends, strict=True):
                hidden = polynomial(block, packing.activations, bfv.random_numbers(bfv.DEGREE))
                values.append(multiplier.result(zip(column, own, strict=True), hidden))
        await self._channel.send(self._lead, Ciphertexts(values=values))
