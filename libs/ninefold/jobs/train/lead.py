"""The lead's side of training: it fits its networks, evaluates them, and stores its half.

The level's `Trainer` holds the protocol by which partners take part. Every worker of the process group runs this.
"""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from ninefold.evaluation import holdout
from ninefold.jobs.train import holdout_rows
from ninefold.jobs.train.setup import Setup
from ninefold.models.file import JOINT, OWN, Model
from ninefold.models.watching import EvenSample
from ninefold.nn import epochs, scoring
from ninefold.protection.trainer import Trained, Trainer
from ninefold.stage.context import StageContext
from ninefold.stage.outcome import Outcome
from ninefold.tables.snapshot import SnapshotFile


class Evaluation(NamedTuple):
    warnings: list[str]
    finish: Callable[[Outcome], None] | None = None
    """Adds to the first worker's outcome, once the half is stored."""


Evaluate = Callable[[StageContext, SnapshotFile, Trained], Awaitable[Evaluation]]
"""Measures the trained networks, and assigns at least the `metrics` of `Trained.report`."""


async def train(trainer: Trainer, kind_of_setup: type[Setup], evaluate: Evaluate) -> Outcome:
    context, group, snapshot = trainer.context, trainer.group, trainer.snapshot
    setup = kind_of_setup(context, group, trainer.settings, snapshot, widens=await trainer.open_lead())
    trained = await trainer.lead(setup)
    fits = {JOINT: trained.main, OWN: trained.own} if context.partners else trained.fits
    samples = {}
    for fit in trained.fits.values():
        samples[fit] = fit.kept.watcher = EvenSample(trainer.settings.task, fit.rows.encoder, context.terms.partners)
    with context.observer.span("evaluate"):
        evaluation = await evaluate(context, snapshot, trained)

    model, report = Model.begin(context, setup.design, setup.objective), trained.report
    model.shares = trained.shares
    for part, fit in fits.items():
        model.add(part, fit.rows.encoder, fit.weights())
    if not group.first:
        return Outcome()
    roles, schedule = trained.own.schedule.roles, trained.main.schedule
    outputs = {part: seen for part, fit in fits.items() if (seen := samples[fit].outputs())}
    half = trainer.store(model, setup.features, roles, report.metrics, score_paths=trained.score_paths, outputs=outputs)
    report.weights_sha256 = half.weights_sha256
    warnings = setup.warnings + evaluation.warnings
    if schedule.settings.epochs is None and not schedule.stops_early:
        warnings.append(f"There are too few rows to tell when to stop, so training ran for {schedule.epochs} epochs.")
    outcome = Outcome(report={"train": report.stored()}, model=half, warnings=warnings)
    if evaluation.finish:
        evaluation.finish(outcome)
    return outcome


async def on_the_holdout(context: StageContext, snapshot: SnapshotFile, trained: Trained) -> Evaluation:
    """Measures the task's metrics, and what partners add. The own model's holdout starts with its matched rows."""
    main, own, report = trained.main, trained.own, trained.report
    await epochs.renew_moments(trained.endpoints, main.kept)
    assess = main.assessing(main.kept, fully=True)
    scored = await scoring.evaluate(trained.endpoints, main.kept, assess, main.rows.holdout.chunks())
    holdout.add_metrics(report, main.objective, scored)
    if main is not own:
        assess, matched = own.assessing(own.kept, fully=True), len(main.rows.holdout)
        alone = await scoring.evaluate([], own.kept, assess, own.rows.holdout.chunks(0, matched))
        unmatched = await scoring.evaluate([], own.kept, assess, own.rows.holdout.chunks(matched))
        holdout.add_lift(report, main.objective, scored, alone, unmatched)

    schedule, auc, warnings = main.schedule, report.metrics.get("auc"), []
    if not schedule.holdout:
        if schedule.settings.holdout:
            warnings.append("No row fell in the holdout, so the model's quality was not measured.")
    elif schedule.settings.task in ("binary", "ctr_cvr") and auc is None:
        warnings.append(f"The holdout's {schedule.holdout:,} rows are all of one class, so it has no AUC.")
    elif auc is not None and main.objective.is_constant(scored.condensed):
        warnings.append("The model gives every held-out row the same score. Check the features, and the widths.")

    def finish(outcome: Outcome) -> None:
        assert outcome.model is not None
        holdout_rows.note(context, snapshot, main.rows.holdout, outcome.model, joint=main is not own)

    return Evaluation(warnings, finish)
