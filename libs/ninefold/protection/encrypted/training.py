"""Training in one pass, one function for each role. `layer` says what crosses.

The lead fits its own model, has each partner's layer fitted to that model's residuals, and trains at home on its own
columns and the partners' scores. It tells partners nothing of that work: no row's role, no epoch and no checkpoint.
The only joint checkpoint holds the shares of the layers.
"""

import dataclasses
import time
from typing import Any, NamedTuple

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn

from ninefold.jobs.policy import comparing
from ninefold.jobs.policy.section import Policy
from ninefold.jobs.train.setup import Setup
from ninefold.models import people
from ninefold.models.file import JOINT, OWN, Model
from ninefold.nn import encoded_rows, epochs
from ninefold.nn.checkpoint_barrier import LeadBarrier, restore
from ninefold.nn.devices import storable
from ninefold.nn.fitting import LeadFit
from ninefold.nn.network import Design
from ninefold.nn.objectives import Objective
from ninefold.nn.process_group import ProcessGroup
from ninefold.protection.audit import exposure
from ninefold.protection.encrypted import exchange, targets
from ninefold.protection.encrypted.exchange import LeadSide, PartnerSide, Progress
from ninefold.protection.encrypted.folds import by_person
from ninefold.protection.encrypted.model import with_layers
from ninefold.protection.encrypted.scores import WithScores
from ninefold.spec.training import Training
from ninefold.stage.context import StageContext
from ninefold.stage.outcome import Outcome
from ninefold.tables.snapshot import TRAIN, SnapshotFile
from ninefold.tasks import together

FIT_ROWS = 1 << 20
"""A layer is fitted on the first so many matched rows, whose order is random by person."""


class Trained(NamedTuple):
    fits: dict[str, LeadFit]
    """It lacks the joint one if the matched rows cannot be trained on."""
    shares: dict[str, Tensor]
    paths: dict[str, list[str]]
    """Of each partner's masked scores."""


async def lead(context: StageContext, group: ProcessGroup, setup: Setup, snapshot: SnapshotFile) -> Trained:
    layers = await LeadSide.open_all(context)
    checkpoint = _LayerCheckpoint(context, group)
    shares, kept = await checkpoint.restore(), setup.layers_from
    at_home = dataclasses.replace(context, checkpoints=context.checkpoints.series("at-home", alone=True))
    saved, fits = await restore(at_home, group) or {}, dict[str, LeadFit]()
    barrier = LeadBarrier(
        at_home, group, lambda: nn.ModuleDict(fits).state_dict(), lambda: sum(one.cursor.step for one in fits.values())
    )

    async def fit(part: str, begun: LeadFit, progress: Progress) -> None:
        fits[part], prefix = begun, f"{part}."
        if state := {name.removeprefix(prefix): saved.pop(name) for name in list(saved) if name.startswith(prefix)}:
            begun.load_state_dict(state)
        with context.observer.span("fit jointly" if part == JOINT else "fit alone"):
            await epochs.run(context, begun, [], barrier.alone, lambda: progress(begun.share_done), main=part == JOINT)

    with context.observer.span("encode"):
        own = setup.begin(OWN)
    await fit(OWN, own, _between(context, 0, 0.3))

    for layer in layers:
        await layer.hear(setup.design, snapshot.matched, kept)
    if not (kept or shares):
        with context.observer.span("fit the partners' layers"):
            shares = await _fit_layers(group, layers, own, min(snapshot.matched, FIT_ROWS))
        await checkpoint.save(shares)
    for layer in layers if shares else ():
        layer.shares = shares[layer.partner.party].numpy()
    with context.observer.span("receive the partners' scores"):
        paths = await together(*(layer.collect(group, _between(context, 0.35, 0.6)) for layer in layers))
    group.wait_for_all()
    released = {layer.partner.party: await layer.released(own) for layer, own in zip(layers, paths, strict=True)}

    if JOINT in setup.schedules:
        with context.observer.span("encode"):
            joint = setup.begin(JOINT, lambda rows: WithScores(rows, released))
        await fit(JOINT, joint, _between(context, 0.6, 1))
        if not setup.learns_jointly:  # It was fitted only so that a quick end does not show that the labels are equal.
            del fits[JOINT]
    shares = {layer.partner.party: torch.from_numpy(layer.shares) for layer in layers}
    return Trained(fits, shares, dict(zip(released, paths, strict=True)))


async def _fit_layers(group: ProcessGroup, layers: list[LeadSide], own: LeadFit, rows: int) -> dict[str, Tensor]:
    wanted, fitted_rows = targets.of_own_model(own, rows, max(layer.width for layer in layers))
    part = group.part(rows)
    return await exchange.fit_layers(layers, wanted[part.start : part.stop], fitted_rows, group)


async def partner(context: StageContext, group: ProcessGroup, settings: Training, snapshot: SnapshotFile) -> Outcome:
    layer, checkpoint = await PartnerSide.open(context), _LayerCheckpoint(context, group)
    saved, began, kinds = await checkpoint.restore(), time.monotonic(), context.earlier["match"].features
    design, roles = (
        Design(settings, 1, context.modules.get(context.source.name)),
        np.full(snapshot.matched, TRAIN, np.int8),
    )
    if earlier := with_layers(Model.to_start_from(context, design)):
        encoder = earlier.encoders[JOINT]
        layer.keep(earlier)
    else:
        with context.observer.span("encode"):
            encoder = encoded_rows.fit_encoder(snapshot, kinds, roles, attends=False, group=group)
    if saved:
        layer.restore(encoder, design, saved)
    if layer.weights:
        await layer.announce(snapshot, snapshot.matched)
    else:
        records = by_person(snapshot, encoder, group.part(min(snapshot.matched, FIT_ROWS)))
        await layer.fit(encoder, design, records, snapshot, snapshot.matched, group)
        await checkpoint.save(layer.state())
    context.progress(0.4)
    with context.observer.span("send the scores"):
        masks = await layer.provide(snapshot, snapshot.matched, _between(context, 0.4, 1))
    await layer.release(masks)
    seconds = time.monotonic() - began
    context.log(f"Contributed {layer.width} of at most {design.cut_width} scores for each of {snapshot.matched:,} rows")
    if not group.first:
        return Outcome()

    compared = await comparing.partner(context, snapshot, None) if context.terms.section(Policy) else 0
    model = Model.begin(context, design, Objective())
    model.add(JOINT, encoder, layer.weights)
    model.shares = {context.party: torch.from_numpy(layer.shares)}
    half = model.save(context.storage, context.folders.model("model.safetensors"), kinds, metrics={})
    half.rows = context.earlier["match"].served("training", context.source.name, masks=masks)
    people.record(context, snapshot, roles, half)
    report: dict[str, Any] = {
        "rows": snapshot.matched,
        "rows_per_second": round(snapshot.matched / seconds, 1),
        "seconds": round(seconds, 3),
        "epochs": 1,
        "holdout_rows": None,
        "batch_size": None,
        "pipeline": 0,
        "workers": group.size,
        "protection": settings.protection,
        "cut_width": layer.width,
        "scores_per_person": layer.width + compared,
        "recoverable": exposure.by_chosen_labels(encoder, exposure.sample_of(snapshot, encoder), layer.width),
        "weights_sha256": half.weights_sha256,
    }
    return Outcome(report={"train": report}, model=half)


class _LayerCheckpoint:
    """A party's workers all hold the same, so the first one saves it."""

    def __init__(self, context: StageContext, group: ProcessGroup) -> None:
        self._checkpoints, self._group = context.checkpoints.series("layers"), group

    async def restore(self) -> dict[str, Tensor]:
        saved = await self._checkpoints.restore() if self._group.first else None
        return self._group.tensors(safetensors.torch.load(saved) if saved else {})

    async def save(self, state: dict[str, Tensor]) -> None:
        if self._group.first:
            await self._checkpoints.save(1, safetensors.torch.save(storable(state)))


def _between(context: StageContext, start: float, stop: float) -> Progress:
    return lambda share: context.progress(start + share * (stop - start))
