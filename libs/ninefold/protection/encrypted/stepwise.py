"""Scores with a stored model that was trained step by step under `encrypted`, in format 3.

Its layer has one fold and no noise, and its outputs are the cut layer of a split network.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ninefold.errors import ProtocolError
from ninefold.models.contribution import Contribution, LiveLead, LivePartner, Received, Receiver, Sender
from ninefold.models.file import JOINT, SOURCE_SHARES
from ninefold.models.lookup import Integers, Lookup
from ninefold.nn.encoder import Encoder, Records
from ninefold.protection.encrypted.bfv import Numbers
from ninefold.protection.encrypted.packing import Packing
from ninefold.protection.encrypted.products import Factors, LeadProducts, PartnerProducts
from ninefold.protection.encrypted.scores import Released, in_units
from ninefold.protection.encrypted.shared_layer import SharedLayerModel
from ninefold.protection.level import Level
from ninefold.protection.served_records import ServedRecords
from ninefold.stage.channel import Channel, Peer
from ninefold.stage.context import StageContext
from ninefold.tables.snapshot import SnapshotFile
from ninefold.v1.learn_pb2 import LayerShape

OUTPUT_UNIT = 2**34
_INPUT_UNIT, _LARGEST_INPUT = 2**6, 8
_USUAL_ROWS = 16


@dataclass
class StepwiseModel(SharedLayerModel):
    joins_features = False
    unit = OUTPUT_UNIT

    def __post_init__(self) -> None:
        """Takes the shares from among the weights, as layers of one fold.

        A partner's file does not say which partner it is, so its share stands under the name of each.
        """
        partners = self.parties[1:]
        if f"{JOINT}.share" in self.weights:
            self.shares = dict.fromkeys(partners, self.weights[f"{JOINT}.share"][None])
        else:
            self.shares = dict(zip(partners, self.weights[f"{JOINT}.{SOURCE_SHARES}"][:, None], strict=True))

    @property
    def numbers(self) -> int:
        return self.design.cut_width

    def source(self) -> "StepwiseSource":
        return StepwiseSource(self.encoders[JOINT], self.weights_of(JOINT))

    def may_run_under(self, level: Level) -> bool:
        return False

    def resumes_at(self, done: int) -> int:
        return done

    async def receive(self, context: StageContext, snapshot: SnapshotFile, start: int = 0) -> Contribution:
        released = await self.released(context, snapshot)
        return Contribution(snapshot, [_StepwiseCut(one, start) for one in released.values()])

    def live_lead(self, tables: list[Lookup], before: LiveLead | None = None) -> LiveLead:
        return _StepwiseLiveLead(self.shares)

    def live_partner(self, party: str, secret: Callable[[str], bytes], tables: list[Lookup]) -> LivePartner:
        records = ServedRecords(self.encoders[JOINT], tables)
        source = StepwiseSource(records.encoder, self.weights_of(JOINT))
        return _StepwiseLivePartner(source, self.shares[party][0].numpy(), records)


class StepwiseSource:
    """The layer's inputs are principal components of the partner's commonest values, its numbers and its pixels."""

    def __init__(self, encoder: Encoder, weights: dict[str, Tensor]) -> None:
        self.encoder = encoder
        self._codes, self._mean, self._components = (weights[name] for name in ("codes", "mean", "components"))

    def terms(self, records: Records, width: int) -> tuple[Numbers, Numbers]:
        own, numbers, pixels = (torch.from_numpy(records[name].copy()) for name in ("codes", "numbers", "pixels"))
        codes = self._codes
        present = torch.zeros(len(records), len(codes) + 1)
        if len(codes):
            places = torch.searchsorted(codes, own.long()).clamp(max=len(codes) - 1)
            present.scatter_(1, torch.where(codes[places] == own, places, len(codes)), 1)
        whitened = (torch.cat([present[:, :-1], numbers, pixels / 255], dim=1) - self._mean) @ self._components
        inputs = (whitened.clamp(-_LARGEST_INPUT, _LARGEST_INPUT) * _INPUT_UNIT).round().long().numpy()
        return inputs, np.zeros((len(records), width), np.int64)


class _StepwiseCut(NamedTuple):
    outputs: Released
    start: int

    async def scored(self, first: int, rows: int) -> Tensor:
        return torch.from_numpy(self.outputs[self.start + first : self.start + first + rows])


class _StepwiseLiveLead(LiveLead):
    """The model has no masked scores, so each request is an encrypted product. The lead's share crosses once."""

    def __init__(self, shares: dict[str, Tensor]) -> None:
        self._shares = shares

    async def open(self, channel: Channel, partner: Peer) -> Receiver:
        products, share = await LeadProducts.open(channel, partner), self._shares[partner.party][0].numpy()
        if not 1 <= (inputs := (await channel.receive(partner, LayerShape)).inputs) <= len(share):
            raise ProtocolError(f"{partner.party}'s layer has another shape than the stored model's.")
        packing = Packing.cheapest(_USUAL_ROWS, inputs, share.shape[1])
        await products.send(share[:inputs], packing.weights)
        return _ProductReceiver(products, share.shape[1], packing)


class _StepwiseLivePartner(LivePartner):
    def __init__(self, source: StepwiseSource, share: Numbers, records: ServedRecords) -> None:
        self._source, self._share, self._records = source, share, records

    async def open(self, channel: Channel, lead: Peer) -> Sender:
        products, share = await PartnerProducts.open(channel, lead), self._share
        packing = Packing.cheapest(_USUAL_ROWS, *share.shape)
        await channel.send(lead, LayerShape(inputs=len(share)))
        weights = await products.weights((len(share), share.shape[1]), packing)
        return _ProductSender(products, weights, packing, self._source, share, self._records)


class _ProductReceiver(NamedTuple):
    products: LeadProducts
    width: int
    packing: Packing

    async def receive(self, table_indices: Integers, row_indices: Integers) -> Received:
        outputs = await self.products.receive((len(row_indices), self.width), self.packing.scores)
        return in_units(outputs, OUTPUT_UNIT)


class _ProductSender(NamedTuple):
    products: PartnerProducts
    weights: Factors
    packing: Packing
    source: StepwiseSource
    share: Numbers
    records: ServedRecords

    async def send(self, table_indices: Integers, row_indices: Integers) -> None:
        inputs, _ = self.source.terms(self.records(table_indices, row_indices), self.share.shape[1])
        await self.products.forwards(inputs, self.weights, inputs @ self.share, self.packing)
