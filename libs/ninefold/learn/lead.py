"""The lead's side of training. `partner` is the other side, in the same order.

The lead learns each partner's cut-layer activations for the matched rows that have a label, and their mean and
variance. It sends each row's role, the gradients of those activations, and which epochs were the best so far.

Every member of a team runs this, with the partners' workers of its own rank.
"""

import contextlib
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from torch import nn

from ninefold.learn import ends, evaluation, people, scoring
from ninefold.learn.curves import Curves
from ninefold.learn.cut import LeadEnd
from ninefold.learn.fitting import LeadFit
from ninefold.learn.metrics import Metrics
from ninefold.learn.model import JOINT, OWN, Model
from ninefold.learn.network import LeadNetwork
from ninefold.learn.pauses import LeadPauses, restore
from ninefold.learn.policy import trial
from ninefold.learn.policy.evaluation import PolicyVerdict, judge
from ninefold.learn.policy.fitting import BanditFit
from ninefold.learn.policy.objective import Choices
from ninefold.learn.policy.setup import PolicySetup
from ninefold.learn.protection import leak
from ninefold.learn.recall.setup import RecallSetup
from ninefold.learn.schedule import Schedule
from ninefold.learn.setup import Setup
from ninefold.learn.team import Team
from ninefold.spec.job import Train
from ninefold.tables.snapshot import SnapshotFile
from ninefold.v1.learn_pb2 import Verdict
from ninefold.work.observer import Observer
from ninefold.work.outcome import Outcome
from ninefold.work.step import Step


async def train(step: Step, team: Team, settings: Train, snapshot: SnapshotFile) -> Outcome:
    """Fits the lead's own model on all of its rows and then, if it has partners, the joint one on the matched rows."""
    cut_ends = ends.at_lead(step, settings)
    saved = await restore(step, team)
    setup = {"recall": RecallSetup, "policy": PolicySetup}.get(settings.task, Setup)(step, team, settings, snapshot)
    for partner in step.partners if team.first else ():
        await step.channel.send(partner, setup.schedules[JOINT].plan(setup.design.outputs))
    with step.observer.span("encode"):
        fits, features, warnings = setup.begin(), setup.features, setup.warnings
    model = Model.begin(step, setup.design, setup.objective)
    for end in cut_ends:
        end.begin(fits[JOINT], setup.truth)
    del setup
    state = nn.ModuleDict({**fits, "ends": nn.ModuleList(cut_ends)})
    if saved:  # A checkpoint from a release without the audit leaves that empty.
        state.load_state_dict(state["ends"].state_dict(prefix="ends.") | saved)
    del saved
    pauses = LeadPauses(step, team, state.state_dict, lambda: sum(fit.cursor.step for fit in fits.values()))

    def progress() -> None:
        shares = [1 if fit.cursor.finished else fit.schedule.share_done(fit.cursor.step) for fit in fits.values()]
        step.progress(sum(shares) / len(shares))

    for end in cut_ends:
        await end.open()
    # Under `dp` the lead's own model has the true labels, which must not decide how long partners wait for it.
    own_last = bool(cut_ends) and settings.protection == "dp"
    if not own_last:
        with step.observer.span("fit alone"):
            await _fit(step, fits[OWN], [], pauses.alone, progress)
    await pauses.release()
    if cut_ends:
        with step.observer.span("fit jointly"):
            await _fit(step, fits[JOINT], cut_ends, pauses.together, progress)
    if own_last:
        with step.observer.span("fit alone"):
            await _fit(step, fits[OWN], [], pauses.alone, progress, epochs=fits[JOINT].epochs_done)
        await pauses.release()

    main = fits.get(JOINT, fits[OWN])
    with step.observer.span("evaluate"):
        verdict = await _try_policy(step, snapshot, cut_ends, main, fits[OWN]) if step.terms.policy else None
        report: dict[str, Any] = main.report()
        report |= verdict.metrics if verdict else await _evaluate(cut_ends, main, fits[OWN])
    if cut_ends:
        report["leak"] = leak.worst([end.leak(main) for end in cut_ends])
    for part, fit in fits.items():
        model.add(part, fit.rows.encoder, fit.weights())
    if not team.first:
        return Outcome()
    path, metrics = step.folders.model("model.safetensors"), report["metrics"]
    half = model.save(step.storage, path, features, metrics)
    people.record(step, snapshot, fits[OWN].schedule.roles, half)
    if isinstance(main.objective, Choices):
        half.actions = step.folders.model("actions")
        main.objective.catalogue.save(step.storage, half.actions)
    report["weights_sha256"] = half.weights_sha256
    outcome = Outcome(report={"train": report}, model=half, warnings=warnings + _warnings(main.schedule, metrics))
    if verdict:
        verdict.add_to(outcome, step)
    return outcome


async def _fit(
    step: Step,
    fit: LeadFit,
    cut_ends: Sequence[LeadEnd],
    pause: Callable[[], Awaitable[None]],
    progress: Callable[[], None],
    epochs: int | None = None,
) -> None:
    """With `epochs`, it runs for so many whatever the validation shows, and keeps the best."""
    schedule, main = fit.schedule, bool(cut_ends) or not step.partners
    observer = step.observer if main else Observer()
    curves = Curves(observer, fit)
    while not fit.cursor.finished:
        span = schedule.span(fit.cursor.step)
        if schedule.follows_epoch(span.start) and await _end_epoch(step, fit, cut_ends, curves, epochs):
            for end in cut_ends:
                await end.discard(fit, span)
            fit.cursor.finished = True
            break
        for number in span:
            received = [await end.activations(fit, number) for end in cut_ends]
            for end, activations, gradient in zip(cut_ends, received, fit.learn(received), strict=True):
                await end.answer(fit, number, activations, gradient)
            progress()
            if main:
                curves.learned()
                observer.stepped(number, pipelined=schedule.depth > 0)
        await pause()
    fit.rows.training.release()


async def _end_epoch(step: Step, fit: LeadFit, cut_ends: Sequence[LeadEnd], curves: Curves, epochs: int | None) -> bool:
    """Validates, keeps the weights if they are the best so far, and tells whether training is over."""
    schedule, epoch, name = fit.schedule, fit.epochs_done, fit.objective.loss_name
    line = f"{'Epoch' if cut_ends else 'Alone, epoch'} {epoch}: training {name} {fit.training_loss():.4f}"
    keep = stop = epoch in (schedule.epochs, epochs)
    if schedule.stops_early:
        with step.observer.span("validate", epoch=epoch) if cut_ends else contextlib.nullcontext():
            await _renew_moments(cut_ends, fit, fit.average)
            chunks, assess = fit.rows.validation.chunks(), fit.assessing(fit.average, fully=False)
            condensed, targets, loss = await scoring.evaluate(cut_ends, fit.average, assess, chunks)
        curves.plot("validation", loss, [(condensed, targets)])
        keep, stalled = fit.judge(loss)
        stop = stop or (stalled and epochs is None)
        for end in cut_ends:
            await step.channel.send(end.partner, Verdict(epoch=epoch, keep=keep, stop=stop))
        line += f", validation {name} {loss:.4f}{', the best so far' if keep else ''}"
    if keep:
        fit.keep()
    step.log(line)
    return stop


async def _renew_moments(cut_ends: Sequence[LeadEnd], fit: LeadFit, network: LeadNetwork) -> None:
    """The norm's statistics of past batches would describe weights that partners no longer have."""
    for end, moments in zip(cut_ends, network.top.moments, strict=True):
        moments.copy_(await end.moments(network, fit.rows.training))


async def _evaluate(cut_ends: Sequence[LeadEnd], main: LeadFit, own: LeadFit) -> dict[str, Any]:
    """The holdout of the lead's own model starts with the matched rows of it."""
    objective, matched = main.objective, len(main.rows.holdout)
    await _renew_moments(cut_ends, main, main.kept)
    assess = main.assessing(main.kept, fully=True)
    scored = await scoring.evaluate(cut_ends, main.kept, assess, main.rows.holdout.chunks())
    if not cut_ends:
        return evaluation.report(objective, scored, None, None)
    assess = own.assessing(own.kept, fully=True)
    alone = await scoring.evaluate([], own.kept, assess, own.rows.holdout.chunks(0, matched))
    unmatched = await scoring.evaluate([], own.kept, assess, own.rows.holdout.chunks(matched))
    return evaluation.report(objective, scored, alone, unmatched)


async def _try_policy(
    step: Step, snapshot: SnapshotFile, cut_ends: Sequence[LeadEnd], main: LeadFit, own: LeadFit
) -> PolicyVerdict:
    assert isinstance(main, BanditFit) and isinstance(own, BanditFit)
    others = await trial.of_others(step, snapshot, main, own)
    await _renew_moments(cut_ends, main, main.kept)
    whole = await trial.completed(others, cut_ends, main, own)
    start = step.stored_model.settings if step.stored_model else None
    return judge(whole, own, snapshot, start) if main.team.first else PolicyVerdict({})


def _warnings(schedule: Schedule, metrics: Metrics) -> list[str]:
    warnings = []
    if not schedule.holdout:
        if schedule.settings.holdout and schedule.settings.task != "policy":
            warnings.append("No row fell in the holdout, so the model's quality was not measured.")
    elif schedule.settings.task in ("binary", "ctr_cvr") and metrics["auc"] is None:
        warnings.append(f"The holdout's {schedule.holdout:,} rows are all of one class, so it has no AUC.")
    if schedule.settings.epochs is None and not schedule.stops_early:
        warnings.append(f"There are too few rows to tell when to stop, so training ran for {schedule.epochs} epochs.")
    return warnings
