"""What partners contribute when a stored model scores the matched rows: activations, or under `encrypted` scores."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ninefold.learn.cut import LeadEnd, PartnerEnd
from ninefold.learn.encoder import Records
from ninefold.learn.encrypted.scores import Released, WithScores
from ninefold.learn.encrypted.sides import LeadSide, PartnerSide
from ninefold.learn.model import Model
from ninefold.learn.network import LeadNetwork
from ninefold.learn.scoring import Supply
from ninefold.tables.snapshot import SnapshotFile
from ninefold.tasks import together
from ninefold.work.step import Step


class Contribution(NamedTuple):
    rows: SnapshotFile
    """The lead's, with any scores among their features."""
    cuts: Sequence[Supply]
    """For a split network, each partner's cut layer."""
    paths: dict[str, list[str]]
    """For a one-pass model, the files of each partner's masked scores."""


def none(snapshot: SnapshotFile) -> Contribution:
    return Contribution(snapshot, [], {})


async def receive(step: Step, model: Model, snapshot: SnapshotFile, start: int = 0) -> Contribution:
    """At the lead. The cut layers begin at the row `start`."""
    if not model.design.settings.level.one_pass:
        return Contribution(snapshot, [LeadEnd(step, partner) for partner in step.partners], {})

    async def of(layer: LeadSide) -> Released:
        await layer.hear(model.design, snapshot.matched, model)
        return await layer.released(await layer.collect())

    layers = [await LeadSide.open(step, partner) for partner in step.partners]
    released = dict(zip(step.terms.partners, await together(*map(of, layers)), strict=True))
    if model.stepwise:
        return Contribution(snapshot, [_StepwiseCut(one, start) for one in released.values()], {})
    return Contribution(WithScores(snapshot, released), [], {name: one.table.paths for name, one in released.items()})


async def give(step: Step, model: Model, snapshot: SnapshotFile, chunks: Iterable[Records]) -> str | None:
    """At a partner. A layer scores all matched rows, and a bottom the `chunks`. Returns the name of any masks."""
    if not model.design.settings.level.one_pass:
        await PartnerEnd(step).contribute(model.bottom(step.party), chunks)
        return None
    layer = await PartnerSide.open(step)
    layer.keep(model)
    await layer.announce(snapshot, snapshot.matched)
    await layer.release(masks := await layer.provide(snapshot, snapshot.matched, step.progress))
    return masks if model.one_pass else None


class _StepwiseCut(NamedTuple):
    outputs: Released
    start: int

    async def scored(self, network: LeadNetwork, first: int, rows: int) -> Tensor:
        return torch.from_numpy(self.outputs[self.start + first : self.start + first + rows])
