"""The lead's side of training. `partner` is the other side, in the same order.

The lead learns each partner's cut-layer activations for the matched rows that have a label, and their mean and
variance. It sends each row's role, the gradients of those activations, and which epochs were the best so far.
"""

import math
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from torch import Tensor, nn

from ninefold.errors import InputError
from ninefold.learn import evaluation, roles, scoring
from ninefold.learn.fitting import LeadFit
from ninefold.learn.metrics import Metrics
from ninefold.learn.model import JOINT, OWN, Model
from ninefold.learn.network import Design, LeadNetwork
from ninefold.learn.objectives import OBJECTIVES, Objective
from ninefold.learn.pauses import LeadPauses, restore
from ninefold.learn.sampling import UNUSED, Roles
from ninefold.learn.schedule import Schedule
from ninefold.learn.streams import Encoded
from ninefold.learn.wire import DTYPES, expect, pack, unpack
from ninefold.spec.job import Train
from ninefold.tables.origin import counted
from ninefold.tables.snapshot import TRAIN, SnapshotFile
from ninefold.v1.learn_pb2 import Activations, Gradients, Verdict
from ninefold.work.channel import Peer
from ninefold.work.outcome import Outcome
from ninefold.work.step import Step


async def train(step: Step, settings: Train, snapshot: SnapshotFile) -> Outcome:
    """Fits the lead's own model on all of its rows and then, if it has partners, the joint one on the matched rows."""
    saved = await restore(step)
    _check_table(step, snapshot)
    held_out = roles.hold_out(snapshot, settings)
    labels = _check_labels(step, snapshot, held_out[: snapshot.matched])
    objective = OBJECTIVES[settings.task](snapshot.classes, labels.mean, math.sqrt(labels.variance))
    design = Design(settings, objective.outputs, step.modules.get(step.source.name))
    if earlier := Model.to_start_from(step, design, snapshot.classes):
        objective = earlier.objective
    if settings.warm_start:
        step.log("Starting from the last version." if earlier else "There is no version to start from yet.")

    schedules = {}
    for part, rows in {JOINT: snapshot.matched, OWN: snapshot.rows}.items():
        if step.partners or part == OWN:
            own_roles = roles.with_validation(snapshot, held_out[:rows], settings)
            schedules[part] = Schedule.choose(settings, own_roles, alone=part == OWN)
    for partner in step.partners:
        await step.channel.send(partner, schedules[JOINT].plan(design.outputs))
    fits = {part: _begin(step, snapshot, part, one, design, objective, earlier) for part, one in schedules.items()}
    del earlier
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

    main, model = fits.get(JOINT, fits[OWN]), Model.begin(step, design, objective)
    report = {**main.report(), **await _evaluate(step, main, fits[OWN])}
    for part, fit in fits.items():
        model.add(part, fit.rows.encoder, fit.kept)
    path, metrics = step.folders.model("model.safetensors"), report["metrics"]
    half = model.save(step.storage, path, step.earlier["match"].features, metrics)
    report["weights_sha256"] = half.weights_sha256
    return Outcome(report={"train": report}, model=half, warnings=_warnings(main.schedule, metrics))


def _begin(
    step: Step,
    snapshot: SnapshotFile,
    part: str,
    schedule: Schedule,
    design: Design,
    objective: Objective,
    earlier: Model | None,
) -> LeadFit:
    rows = Encoded.of(step, snapshot, schedule.roles, earlier.encoders[part] if earlier else None)
    labels = roles.tally(snapshot, schedule.roles == TRAIN, objective.label_values)
    network = LeadNetwork(rows.encoder, design, len(step.partners) if part == JOINT else 0)
    network.top.start_from(objective.prior(labels))
    if earlier:
        network.start_from(earlier.lead_network(part))
    return LeadFit(network, design, rows, schedule, objective, labels)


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
                await _receive_activations(step, fit, partners, number)
            fit.cursor.finished = True
            break
        for number in span:
            gradients = fit.learn(await _receive_activations(step, fit, partners, number))
            for partner, gradient in zip(partners, gradients, strict=True):
                values = pack(gradient, DTYPES[schedule.settings.wire])
                await step.channel.send(partner, Gradients(step=number, values=values))
            progress()
        await pause()
    fit.rows.training.release()


async def _receive_activations(step: Step, fit: LeadFit, partners: Sequence[Peer], number: int) -> list[Tensor]:
    (_, start, stop), dtype, received = fit.schedule.batch(number), DTYPES[fit.schedule.settings.wire], []
    for partner in partners:
        message = await step.channel.receive(partner, Activations)
        expect(partner, "step", message.step, number)
        received.append(unpack(message.values, partner, stop - start, fit.design.cut_width, dtype))
    return received


async def _end_epoch(step: Step, fit: LeadFit, partners: Sequence[Peer]) -> bool:
    """Validates, keeps the weights if they are the best so far, and tells whether training is over."""
    schedule, epoch, name = fit.schedule, fit.epochs_done, fit.objective.loss_name
    line = f"{'Epoch' if partners else 'Alone, epoch'} {epoch}: training {name} {fit.cursor.epoch_loss:.4f}"
    keep = stop = epoch == schedule.epochs
    if schedule.stops_early:
        await scoring.receive_moments(step.channel, partners, fit.average)
        chunks = fit.rows.validation.chunks()
        loss = (await scoring.evaluate(step.channel, partners, fit.average, fit.objective, chunks)).loss
        keep, stalled = fit.judge(loss)
        stop = stop or stalled
        for partner in partners:
            await step.channel.send(partner, Verdict(epoch=epoch, keep=keep, stop=stop))
        line += f", validation {name} {loss:.4f}{', the best so far' if keep else ''}"
    if keep:
        fit.keep()
    step.log(line)
    return stop


async def _evaluate(step: Step, main: LeadFit, own: LeadFit) -> dict[str, Any]:
    """The holdout of the lead's own model starts with the matched rows of it."""
    channel, objective, matched = step.channel, main.objective, len(main.rows.holdout)
    await scoring.receive_moments(channel, step.partners, main.kept)
    scored = await scoring.evaluate(channel, step.partners, main.kept, objective, main.rows.holdout.chunks())
    if not step.partners:
        return evaluation.report(objective, scored, None, None)
    alone = await scoring.evaluate(channel, [], own.kept, objective, own.rows.holdout.chunks(0, matched))
    unmatched = await scoring.evaluate(channel, [], own.kept, objective, own.rows.holdout.chunks(matched))
    return evaluation.report(objective, scored, alone, unmatched)


def _check_table(step: Step, snapshot: SnapshotFile) -> None:
    section = f"[parties.{step.party}]"
    if "labels" not in snapshot.columns:
        raise InputError(f"There is no label to train on. Set `label` under {section}.")
    if not step.partners and not step.earlier["match"].features:
        raise InputError(
            f"{step.source.name} has no column to learn from. Check `features` or `ignore` under {section}."
        )
    if step.partners and not snapshot.matched:
        raise InputError(
            "No rows matched, so there is nothing to train on. Check that all parties' `id` columns hold the same "
            "kind of ID, written the same way.",
            public="no rows matched, so there is nothing to train on",
        )


def _check_labels(step: Step, snapshot: SnapshotFile, matched: Roles) -> roles.Tally:
    """Returns those to train on."""
    if (training := roles.tally(snapshot, matched == TRAIN)).varies:
        return training
    rows, labelled = (
        counted(len(matched), "matched row" if step.partners else "row"),
        roles.tally(snapshot, matched != UNUSED),
    )
    if labelled.varies:
        cause = (
            f"Of the {rows}, those left to train on have one class of label or none. Lower `holdout` under [train], "
        )
        cause += "check the `split` column, or bring more rows."
    elif not labelled.rows:
        cause = f"None of the {rows} has a label. Check `label` under [parties.{step.party}]."
    else:
        cause = f"The label has only one class among the {rows}, and training needs at least two values."
    # Saying why would tell a partner that the people it shares all have one label.
    raise InputError(cause, public="the matched rows are not enough to train on")


def _warnings(schedule: Schedule, metrics: Metrics) -> list[str]:
    warnings = []
    if not schedule.holdout:
        if schedule.settings.holdout:
            warnings.append("No row fell in the holdout, so the model's quality was not measured.")
    elif schedule.settings.task in ("binary", "ctr_cvr") and metrics["auc"] is None:
        warnings.append(f"The holdout's {schedule.holdout:,} rows are all of one class, so it has no AUC.")
    if schedule.settings.epochs is None and not schedule.stops_early:
        warnings.append(f"There are too few rows to tell when to stop, so training ran for {schedule.epochs} epochs.")
    return warnings
