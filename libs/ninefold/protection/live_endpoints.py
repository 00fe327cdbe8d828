"""What crosses for a live prediction: a partner's activations, or under `encrypted` the masks of its scores."""

from collections.abc import Callable
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray

from ninefold.errors import ProtocolError
from ninefold.models.lookup import Integers
from ninefold.nn.encoder import Records
from ninefold.nn.network import Bottom
from ninefold.nn.wire import pack, unpack
from ninefold.protection.encrypted import bfv
from ninefold.protection.encrypted.bfv import Numbers
from ninefold.protection.encrypted.packing import Packing
from ninefold.protection.encrypted.products import Factors, LeadProducts, PartnerProducts
from ninefold.protection.encrypted.scores import MaskedScores, Masks, read_masks
from ninefold.protection.encrypted.stepwise import OUTPUT_UNIT, StepwiseSource
from ninefold.stage.channel import Channel, Peer
from ninefold.v1 import learn_pb2
from ninefold.v1.learn_pb2 import LayerShape, RowsToScore

_USUAL_ROWS = 16

RecordsAt = Callable[[Integers, Integers], Records]


class Receiver(Protocol):
    async def receive(self, numbers: Integers, places: Integers) -> NDArray[np.float32]:
        """For rows at these places, in the tables of these numbers."""


class Sender(Protocol):
    async def send(self, numbers: Integers, places: Integers) -> None: ...


class ActivationReceiver:
    def __init__(self, channel: Channel, partner: Peer, width: int) -> None:
        self._channel, self._partner, self._width = channel, partner, width

    async def receive(self, numbers: Integers, places: Integers) -> NDArray[np.float32]:
        message = await self._channel.receive(self._partner, RowsToScore)
        return unpack(message.values, self._partner, len(places), self._width).numpy()


class ActivationSender:
    def __init__(self, channel: Channel, lead: Peer, bottom: Bottom, records: RecordsAt) -> None:
        self._channel, self._lead, self._bottom, self._records = channel, lead, bottom, records

    async def send(self, numbers: Integers, places: Integers) -> None:
        await self._channel.send(self._lead, RowsToScore(values=pack(self._bottom.cut(self._records(numbers, places)))))


class MaskReceiver:
    """The masked scores crossed when the rows were matched, so no request waits for any encryption."""

    def __init__(self, channel: Channel, partner: Peer, tables: list[MaskedScores]) -> None:
        self._channel, self._partner, self._tables = channel, partner, tables

    async def receive(self, numbers: Integers, places: Integers) -> NDArray[np.float32]:
        message, width = await self._channel.receive(self._partner, learn_pb2.Masks), self._tables[0].width
        masks, scores = (
            read_masks(message, len(places), width, self._partner),
            np.empty((len(places), width), np.float32),
        )
        for number, table in enumerate(self._tables):
            scores[numbers == number] = table.open(places[numbers == number], masks[numbers == number])
        return scores


class MaskSender:
    def __init__(self, channel: Channel, lead: Peer, tables: list[Masks]) -> None:
        self._channel, self._lead, self._tables = channel, lead, tables

    async def send(self, numbers: Integers, places: Integers) -> None:
        masks = np.empty((len(places), self._tables[0].width), "<i8")
        for number, table in enumerate(self._tables):
            masks[numbers == number] = table(places[numbers == number])
        await self._channel.send(self._lead, learn_pb2.Masks(values=masks.tobytes()))


class StepwiseReceiver:
    """A stored step-by-step model has no masked scores, so each request is a product. Its share crosses once."""

    def __init__(self, products: LeadProducts, shape: tuple[int, ...]) -> None:
        self._products, self._width, self._packing = products, shape[1], Packing.cheapest(_USUAL_ROWS, *shape)

    @classmethod
    async def open(cls, channel: Channel, partner: Peer, share: Numbers) -> Self:
        products = await LeadProducts.open(channel, partner)
        if not 1 <= (inputs := (await channel.receive(partner, LayerShape)).inputs) <= len(share):
            raise ProtocolError(f"{partner.party}'s layer has another shape than the stored model's.")
        end = cls(products, share[:inputs].shape)
        await products.send(share[:inputs], end._packing.weights)
        return end

    async def receive(self, numbers: Integers, places: Integers) -> NDArray[np.float32]:
        outputs = await self._products.receive((len(places), self._width), self._packing.scores)
        return np.asarray(bfv.signed(outputs) / OUTPUT_UNIT, np.float32)


class StepwiseSender:
    _weights: Factors

    def __init__(self, products: PartnerProducts, source: StepwiseSource, share: Numbers, records: RecordsAt) -> None:
        self._products, self._source, self._share, self._records = products, source, share, records
        self._packing = Packing.cheapest(_USUAL_ROWS, *share.shape)

    @classmethod
    async def open(
        cls, channel: Channel, lead: Peer, source: StepwiseSource, share: Numbers, records: RecordsAt
    ) -> Self:
        end = cls(await PartnerProducts.open(channel, lead), source, share, records)
        await channel.send(lead, LayerShape(inputs=len(share)))
        end._weights = await end._products.weights((len(share), share.shape[1]), end._packing)
        return end

    async def send(self, numbers: Integers, places: Integers) -> None:
        inputs, _ = self._source.terms(self._records(numbers, places), self._share.shape[1])
        await self._products.forwards(inputs, self._weights, inputs @ self._share, self._packing)
