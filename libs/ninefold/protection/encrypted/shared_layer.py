"""What all stored models have in common whose partners' layers are shared: how a job gets scores from those."""

from collections.abc import Iterable
from typing import ClassVar

from ninefold.errors import ProtocolError
from ninefold.models.contribution import Received, ReceiveEntries, SendEntries
from ninefold.models.file import Model, sha256
from ninefold.nn.encoder import Records
from ninefold.protection.encrypted.bfv import Numbers
from ninefold.protection.encrypted.exchange import LeadSide, PartnerSide
from ninefold.protection.encrypted.layer import ForwardSource
from ninefold.protection.encrypted.products import LeadProducts
from ninefold.protection.encrypted.scores import Released, in_units
from ninefold.stage.channel import Peer
from ninefold.stage.context import StageContext
from ninefold.tables.snapshot import SnapshotFile
from ninefold.tasks import together


class SharedLayerModel(Model):
    unit: ClassVar[int]
    """The whole number that stands for a score of 1."""

    def source(self) -> ForwardSource | None:
        """A partner's side of the forward product, unless its inputs are `LayerInputs`."""
        return None

    def weights_sha256(self) -> str:
        return sha256(self.weights, exactly=True)

    async def released(self, context: StageContext, snapshot: SnapshotFile) -> dict[str, Released]:
        """Receives each partner's scores for all matched rows."""

        async def of(partner: Peer) -> Released:
            side = await self._lead_side(context, partner, snapshot.matched)
            return await side.released(await side.collect())

        return dict(zip(context.terms.partners, await together(*map(of, context.partners)), strict=True))

    async def give(self, context: StageContext, snapshot: SnapshotFile, chunks: Iterable[Records]) -> None:
        side = await self._partner_side(context, snapshot, snapshot.matched)
        await side.release(await side.provide(snapshot, snapshot.matched, context.progress))

    def entry_words(self, partner: str) -> int:
        return int(self.shares[partner].shape[2])

    async def entry_receiver(self, context: StageContext, partner: Peer, entries: int) -> ReceiveEntries:
        return (await self._lead_side(context, partner, entries)).block

    async def entry_sender(self, context: StageContext, entries: SnapshotFile) -> SendEntries:
        side = await self._partner_side(context, entries, entries.rows)
        return lambda block, pads: side.block(entries, block, lambda rows: pads[rows - block.start])

    def numbers_in(self, words: Numbers) -> Received:
        return in_units(words, self.unit)

    async def _lead_side(self, context: StageContext, partner: Peer, rows: int) -> LeadSide:
        side = LeadSide(context, await LeadProducts.open(context.channel, partner), self.unit)
        await side.hear(self.design, rows, self)
        return side

    async def _partner_side(self, context: StageContext, snapshot: SnapshotFile, rows: int) -> PartnerSide:
        if not self.shares:
            raise ProtocolError(f"{context.lead.party} asked for the scores of a version that has no layer.")
        side = await PartnerSide.open(context)
        side.keep(self, self.source())
        await side.announce(snapshot, rows)
        return side
