"""A stored one-pass model. The lead's joint network takes the partners' scores as further features.

The masked scores cross when rows are matched. A live request needs only their masks, so it waits for no encryption.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ninefold.models.contribution import Contribution, LiveLead, LivePartner, Received, Receiver, Sender
from ninefold.models.file import JOINT, Model, sha256
from ninefold.models.lookup import Integers, Lookup
from ninefold.nn.network import Design
from ninefold.protection.encrypted import exchange
from ninefold.protection.encrypted.layer import SCORE_UNIT
from ninefold.protection.encrypted.scores import MaskedScores, Masks, WithScores, features_of, has_scores
from ninefold.protection.encrypted.shared_layer import SharedLayerModel
from ninefold.protection.encrypted.stepwise import StepwiseModel
from ninefold.protection.level import Level
from ninefold.spec.training import Training
from ninefold.stage.channel import Channel, Peer
from ninefold.stage.context import StageContext
from ninefold.tables.snapshot import SnapshotFile
from ninefold.tables.values.text import Column

_FIRST_FORMAT = 4


class OnePassModel(SharedLayerModel):
    """Its `shares` are of the partners' layers. A stream's first versions have none."""

    joins_features = True
    numbers_again = 0
    unit = SCORE_UNIT

    @property
    def numbers(self) -> int:
        return max((share.shape[2] for share in self.shares.values()), default=0)

    @property
    def uses_partners(self) -> bool:
        return has_scores(self.encoders.get(JOINT))

    @classmethod
    def of_format(cls, number: int) -> type[Model]:
        return cls if number >= _FIRST_FORMAT else StepwiseModel

    @classmethod
    def keys_to_keep(cls, earlier: Model, design: Design) -> set[str]:
        return {"cut_width"} if with_layers(earlier) and earlier.numbers > design.cut_width else set()

    @classmethod
    def origin_of_version(cls, origin: str, version: int) -> str:
        """A partner's half is the same in all versions of one job."""
        return origin

    def shares_sha256(self) -> str:
        return sha256(self.shares, exactly=True)

    def stored_settings(self) -> Training:
        settings = self.design.settings
        return settings.model_copy(update={"cut_width": settings.most_numbers})

    def may_run_under(self, level: Level) -> bool:
        return True

    def resumes_at(self, done: int) -> int:
        """The lead asks for the blocks that it lacks. Its progress would show the number of its classes or actions."""
        return 0

    async def receive(self, context: StageContext, snapshot: SnapshotFile, start: int = 0) -> Contribution:
        return Contribution(WithScores(snapshot, await self.released(context, snapshot)), [])

    def live_lead(self, tables: list[Lookup], before: LiveLead | None = None) -> LiveLead:
        loaded = [one for own in before.scores.values() for one in own] if isinstance(before, _MaskedLiveLead) else []

        def masked(table: Lookup, partner: str) -> MaskedScores:
            paths = table.about.scores[partner]
            found = next((one for one in loaded if paths and one.paths == paths), None)
            width = self.shares[partner].shape[2]
            return MaskedScores(table.storage, paths, width, SCORE_UNIT) if found is None else found

        partners = self.parties[1:] if JOINT in self.encoders else []
        return _MaskedLiveLead({partner: [masked(table, partner) for table in tables] for partner in partners})

    def live_partner(self, party: str, secret: Callable[[str], bytes], tables: list[Lookup]) -> LivePartner:
        return _MaskedLivePartner([Masks.named(secret, one.about.masks or "", self.numbers) for one in tables])


def with_layers(model: Model | None) -> Model | None:
    """Returns the model if it has fitted layers, which a warm start keeps."""
    return model if isinstance(model, OnePassModel) and model.shares else None


class _MaskedLiveLead(LiveLead):
    def __init__(self, scores: dict[str, list[MaskedScores]]) -> None:
        self.scores = scores
        """The masked scores, by partner and by table."""

    async def open(self, channel: Channel, partner: Peer) -> Receiver:
        return _MaskReceiver(channel, partner, self.scores.get(partner.party, []))

    def join(self, received: list[Received], rows: list[int], count: int) -> tuple[dict[str, Column], list[Received]]:
        scores = {}
        for partner, own in zip(self.scores, received, strict=True):
            scores[partner] = np.zeros((count, own.shape[1]), np.float32)
            scores[partner][rows] = own
        return features_of(scores), []


class _MaskedLivePartner(LivePartner):
    def __init__(self, masks: list[Masks]) -> None:
        self._masks = masks

    async def open(self, channel: Channel, lead: Peer) -> Sender:
        return _MaskSender(channel, lead, self._masks)

    def serves(self, table: Lookup) -> bool:
        return table.about.masks is not None


class _MaskReceiver(NamedTuple):
    channel: Channel
    partner: Peer
    tables: list[MaskedScores]

    async def receive(self, table_indices: Integers, row_indices: Integers) -> Received:
        masks, _ = await exchange.receive_masks(self.channel, self.partner, len(row_indices), self.tables[0].width)
        scores = np.empty(masks.shape, np.float32)
        for number, table in enumerate(self.tables):
            own = table_indices == number
            scores[own] = table.open(row_indices[own], masks[own])
        return scores


class _MaskSender(NamedTuple):
    channel: Channel
    lead: Peer
    tables: list[Masks]

    async def send(self, table_indices: Integers, row_indices: Integers) -> None:
        masks = np.empty((len(row_indices), self.tables[0].width), np.int64)
        for number, table in enumerate(self.tables):
            own = table_indices == number
            masks[own] = table(row_indices[own])
        await exchange.send_masks(self.channel, self.lead, masks)
