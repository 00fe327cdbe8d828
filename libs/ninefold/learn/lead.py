"""The lead's side of training. `partner` is the other side, in the same order.

The lead learns each partner's cut-layer activations for the matched rows that have a label, and their mean and
variance. It sends each row's role, the gradients of those activations, and which epochs were the best so far.

Every member of a team runs this, with the partners' workers of its own rank.
"""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from torch import Tensor, nn

from ninefold.learn import evaluation, scoring
from ninefold.learn.fitting import LeadFit
from ninefold.learn.metrics import Metrics
from ninefold.learn.model import JOINT, OWN, Model
from ninefold.learn.pauses import LeadPauses, restore
from ninefold.learn.schedule import Schedule
from ninefold.learn.setup import Setup
from ninefold.learn.team import Team
from ninefold.learn.wire import DTYPES, expect, pack, unpack
from ninefold.spec.job import Train
from ninefold.tables.snapshot import SnapshotFile
from ninefold.v1.learn_pb2 import Activations, Gradients, Verdict
from ninefold.work.channel import Peer
from ninefold.work.outcome import Outcome
from ninefold.work.step import Step


async def train(step: Step, team: Team, settings: Train, snapshot: SnapshotFile) -> Outcome:
    """Fits the lead's own model on all of its rows and then, if it has partners, the joint one on the matched rows."""
    saved = await restore(step, team)
    setup = Setup(step, team, settings, snapshot)
    for partner in step.partners if team.first else ():
        await step.channel.send(partner, setup.schedules[JOINT].plan(setup.design.outputs))
    fits, features = setup.begin(), setup.features
    model = Model.begin(step, setup.design, setup.objective)
    del setup
    state = nn.ModuleDict(fits)
    if saved:
        state.load_state_dict(saved)
    del saved
    pauses = LeadPauses(step, team, state.state_dict, lambda: sum(fit.cursor.step for fit in fits.values()))

    def progress() -> None:
        shares = [1 if fit.cursor.finished else fit.schedule.share_done(fit.cursor.step) for fit in fits.values()]
        step.progress(sum(shares) / len(shares))

    await _fit(step, fits[OWN], [], pauses.alone, progress)
    await pauses.release()
    if step.partners:
        await _fit(step, fits[JOINT], step.partners, pauses.together, progress)

    main = fits.get(JOINT, fits[OWN])
    report = {**main.report(), **await _evaluate(step, main, fits[OWN])}
    for part, fit in fits.items():
        model.add(part, fit.rows.encoder, fit.weights())
    if not team.first:
        return Outcome()
    path, metrics = step.folders.model("model.safetensors"), report["metrics"]
    half = model.save(step.storage, path, features, metrics)
    report["weights_sha256"] = half.weights_sha256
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
    _, start, stop = fit.schedule.batch(number, fit.team.rank)
    dtype, received = DTYPES[fit.schedule.settings.wire], []
    for partner in partners:
        message = await step.channel.receive(partner, Activations)
        expect(partner, "step", message.step, number)
        received.append(unpack(message.values, partner, stop - start, fit.design.cut_width, dtype))
    return received


async def _end_epoch(step: Step, fit: LeadFit, partners: Sequence[Peer]) -> bool:
    """Validates, keeps the weights if they are the best so far, and tells whether training is over."""
    schedule, epoch, name = fit.schedule, fit.epochs_done, fit.objective.loss_name
    line = f"{'Epoch' if partners else 'Alone, epoch'} {epoch}: training {name} {fit.training_loss():.4f}"
    keep = stop = epoch == schedule.epochs
    if schedule.stops_early:
        await scoring.receive_moments(step.channel, partners, fit.average)
        chunks, assess = fit.rows.validation.chunks(), fit.assessing(fit.average, fully=False)
        loss = (await scoring.evaluate(step.channel, partners, fit.average, assess, chunks)).loss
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
    scored = await scoring.evaluate(
        channel, step.partners, main.kept, main.assessing(main.kept, fully=True), main.rows.holdout.chunks()
    )
    if not step.partners:
        return evaluation.report(objective, scored, None, None)
    assess = own.assessing(own.kept, fully=True)
    alone = await scoring.evaluate(channel, [], own.kept, assess, own.rows.holdout.chunks(0, matched))
    unmatched = await scoring.evaluate(channel, [], own.kept, assess, own.rows.holdout.chunks(matched))
    return evaluation.report(objective, scored, alone, unmatched)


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
