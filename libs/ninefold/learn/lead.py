"""The lead's side of training. `partner` is the other side, in the same order.

The lead learns each partner's cut-layer activations for the matched rows that have a label, and their mean and
variance. It sends each row's role, the gradients of those activations, and which epochs were the best so far.
"""

from collections.abc import Awaitable, Callable, Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from ninefold.errors import InputError
from ninefold.learn import scoring
from ninefold.learn.fitting import LeadFit
from ninefold.learn.metrics import Metrics, log_loss, measure
from ninefold.learn.model import JOINT, OWN, Model
from ninefold.learn.pauses import LeadPauses, restore
from ninefold.learn.sampling import Roles, Rows, has_both_classes, hold_out, with_validation
from ninefold.learn.schedule import Schedule
from ninefold.learn.wire import DTYPES, expect, pack, unpack
from ninefold.spec.job import Train
from ninefold.tables.origin import counted
from ninefold.tables.snapshot import TRAIN, Snapshot
from ninefold.v1.learn_pb2 import Activations, Gradients, Verdict
from ninefold.work.channel import Peer
from ninefold.work.outcome import Outcome
from ninefold.work.step import Step


async def train(step: Step, settings: Train, snapshot: Snapshot) -> Outcome:
    """Fits the lead's own model on all of its rows and then, if it has partners, the joint one on the matched rows."""
    saved = await restore(step)
    labels = _labels(step, snapshot)
    roles = hold_out(snapshot.people, labels, snapshot.splits, settings.holdout, settings.seed)
    _check_classes(step, labels[: snapshot.matched], roles[: snapshot.matched])

    fits = {}
    if step.partners:
        schedule = choose_schedule(settings, snapshot, labels, roles[: snapshot.matched], alone=False)
        for partner in step.partners:
            await step.channel.send(partner, schedule.plan())
        fits[JOINT] = LeadFit(snapshot, labels, schedule, len(step.partners))
    fits[OWN] = LeadFit(snapshot, labels, choose_schedule(settings, snapshot, labels, roles, alone=True), partners=0)
    state = nn.ModuleDict(fits)
    if saved:
        state.load_state_dict(saved)
    pauses = LeadPauses(step, state.state_dict, lambda: sum(fit.cursor.step for fit in fits.values()))

    def progress() -> None:
        shares = [1 if fit.cursor.finished else fit.schedule.share_done(fit.cursor.step) for fit in fits.values()]
        step.progress(sum(shares) / len(shares))

    await _fit(step, fits[OWN], [], pauses.alone, progress)
    await pauses.release()
    if step.partners:
        await _fit(step, fits[JOINT], step.partners, pauses.together, progress)

    main = fits.get(JOINT, fits[OWN])
    holdout = main.schedule.holdout
    await scoring.receive_moments(step.channel, step.partners, main.kept)
    metrics = await _measure(step, main, step.partners, holdout)
    alone = await _measure(step, fits[OWN], [], holdout)

    model = Model.begin(step, settings)
    for part, fit in fits.items():
        model.add(part, fit.encoder, fit.kept)
    half = model.save(step.storage, step.folders.model("model.safetensors"), step.earlier["match"].features, metrics)
    report = {**main.report(), "metrics": metrics, "alone": alone, "weights_sha256": half.weights_sha256}
    return Outcome(report={"train": report}, model=half, warnings=_warnings(main.schedule, metrics))


async def _fit(
    step: Step,
    fit: LeadFit,
    partners: Sequence[Peer],
    pause: Callable[[], Awaitable[None]],
    progress: Callable[[], None],
) -> None:
    schedule = fit.schedule
    while not fit.cursor.finished:
        span = schedule.span(fit.cursor.step)
        if schedule.follows_epoch(span.start) and await _end_epoch(step, fit, partners):
            for number in span[: schedule.depth + 1]:  # partners ran ahead rather than wait for the verdict
                await _receive_activations(step, schedule, partners, number)
            fit.cursor.finished = True
            break
        for number in span:
            gradients = fit.learn(await _receive_activations(step, schedule, partners, number))
            for partner, gradient in zip(partners, gradients, strict=True):
                values = pack(gradient, DTYPES[schedule.settings.wire])
                await step.channel.send(partner, Gradients(step=number, values=values))
            progress()
        await pause()


async def _receive_activations(step: Step, schedule: Schedule, partners: Sequence[Peer], number: int) -> list[Tensor]:
    rows, width = len(schedule.batch(number)), schedule.settings.bottom[-1]
    received = []
    for partner in partners:
        message = await step.channel.receive(partner, Activations)
        expect(partner, "step", message.step, number)
        received.append(unpack(message.values, partner, rows, width, DTYPES[schedule.settings.wire]))
    return received


async def _end_epoch(step: Step, fit: LeadFit, partners: Sequence[Peer]) -> bool:
    """Validates, keeps the weights if they are the best so far, and tells whether training is over."""
    schedule, epoch = fit.schedule, fit.epochs_done
    line = f"{'Epoch' if partners else 'Alone, epoch'} {epoch}: training log loss {fit.cursor.epoch_loss:.4f}"
    keep = stop = epoch == schedule.epochs
    if schedule.stops_early:
        await scoring.receive_moments(step.channel, partners, fit.average)
        logits = await scoring.score(step.channel, partners, fit.average, fit.inputs, schedule.validation)
        loss = log_loss(fit.labels[schedule.validation], logits)
        keep, stalled = fit.judge(loss)
        stop = stop or stalled
        for partner in partners:
            await step.channel.send(partner, Verdict(epoch=epoch, keep=keep, stop=stop))
        line += f", validation log loss {loss:.4f}{', the best so far' if keep else ''}"
    if keep:
        fit.keep()
    step.log(line)
    return stop


async def _measure(step: Step, fit: LeadFit, partners: Sequence[Peer], rows: Rows) -> Metrics:
    return measure(fit.labels[rows], await scoring.score(step.channel, partners, fit.kept, fit.inputs, rows))


def choose_schedule(
    settings: Train, snapshot: Snapshot, labels: NDArray[np.float32], roles: Roles, *, alone: bool
) -> Schedule:
    """The schedule for the snapshot's first rows, as many as have a role."""
    if settings.epochs is None:
        roles = with_validation(roles, snapshot.people[: len(roles)], labels[: len(roles)], settings.seed)
    return Schedule.choose(settings, roles, alone=alone)


def _labels(step: Step, snapshot: Snapshot) -> NDArray[np.float32]:
    section = f"[parties.{step.party}]"
    if snapshot.labels is None:
        raise InputError(f"There is no label to train on. Set `label` under {section}.")
    if not step.partners and not snapshot.features.num_columns:
        raise InputError(
            f"{step.source.name} has no column to learn from. Check `features` or `ignore` under {section}."
        )
    if step.partners and not snapshot.matched:
        raise InputError(
            "No rows matched, so there is nothing to train on. Check that all parties' `id` columns hold the same "
            "kind of ID, written the same way.",
            public="no rows matched, so there is nothing to train on",
        )
    return snapshot.labels


def _check_classes(step: Step, labels: NDArray[np.float32], roles: Roles) -> None:
    if has_both_classes(labels[roles == TRAIN]):
        return
    rows = counted(len(labels), "matched row" if step.partners else "row")
    if has_both_classes(labels):
        cause = (
            f"Of the {rows}, those left to train on have one class of label or none. Lower `holdout` under [train], "
        )
        cause += "check the `split` column, or bring more rows."
    elif np.isnan(labels).all():
        cause = f"None of the {rows} has a label. Check `label` under [parties.{step.party}]."
    else:
        cause = f"The label has only one class among the {rows}, and training needs both."
    # Saying why would tell a partner that the people it shares all have one label.
    raise InputError(cause, public="the matched rows are not enough to train on")


def _warnings(schedule: Schedule, metrics: Metrics) -> list[str]:
    warnings = []
    if not len(schedule.holdout):
        if schedule.settings.holdout:
            warnings.append("No row fell in the holdout, so the model's quality was not measured.")
    elif metrics["auc"] is None:
        warnings.append(f"The holdout's {len(schedule.holdout):,} rows are all of one class, so it has no AUC.")
    if schedule.settings.epochs is None and not schedule.stops_early:
        warnings.append(f"There are too few rows to tell when to stop, so training ran for {schedule.epochs} epochs.")
    return warnings
