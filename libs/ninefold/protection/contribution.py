"""What partners contribute when a stored model scores the matched rows: activations, or under `encrypted` scores."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ninefold.models.file import Model
from ninefold.nn.encoder import Records
from ninefold.nn.network import LeadNetwork
from ninefold.nn.scoring import CutLayer
from ninefold.protection.encrypted.scores import Released, WithScores
from ninefold.protection.encrypted.sides import LeadSide, PartnerSide
from ninefold.protection.plain.endpoints import LeadEndpoint, PartnerEndpoint
from ninefold.stage.context import StageContext
from ninefold.tables.snapshot import SnapshotFile
from ninefold.tasks import together


class Contribution(NamedTuple):
    rows: SnapshotFile
    """The lead's, with any scores among their features."""
    cuts: Sequence[CutLayer]
    """For a split network, each partner's cut layer."""
    paths: dict[str, list[str]]
    """For a one-pass model, the files of each partner's masked scores."""


def none(snapshot: SnapshotFile) -> Contribution:
    return Contribution(snapshot, [], {})


async def receive(context: StageContext, model: Model, snapshot: SnapshotFile, start: int = 0) -> Contribution:
    """At the lead. The cut layers begin at the row `start`."""
    if not model.design.settings.level.one_pass:
        return Contribution(snapshot, [LeadEndpoint(context, partner) for partner in context.partners], {})

    async def of(layer: LeadSide) -> Released:
        await layer.hear(model.design, snapshot.matched, model)
        return await layer.released(await layer.collect())

    layers = [await LeadSide.open(context, partner) for partner in context.partners]
    released = dict(zip(context.terms.partners, await together(*map(of, layers)), strict=True))
    if model.stepwise:
        return Contribution(snapshot, [_StepwiseCut(one, start) for one in released.values()], {})
    return Contribution(WithScores(snapshot, released), [], {name: one.table.paths for name, one in released.items()})


async def give(context: StageContext, model: Model, snapshot: SnapshotFile, chunks: Iterable[Records]) -> str | None:
    """At a partner. A layer scores all matched rows, and a bottom the `chunks`. Returns the name of any masks."""
    if not model.design.settings.level.one_pass:
        await PartnerEndpoint(context).contribute(model.bottom(context.party), chunks)
        return None
    layer = await PartnerSide.open(context)
    layer.keep(model)
    await layer.announce(snapshot, snapshot.matched)
    await layer.release(masks := await layer.provide(snapshot, snapshot.matched, context.progress))
    return masks if model.one_pass else None


class _StepwiseCut(NamedTuple):
    outputs: Released
    start: int

    async def scored(self, network: LeadNetwork, first: int, rows: int) -> Tensor:
        return torch.from_numpy(self.outputs[self.start + first : self.start + first + rows])
