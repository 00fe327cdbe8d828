"""The lead's side of training: it fits its networks, measures them on the holdout, and stores its half.

`split` and `encrypted.training` hold the two protocols by which partners take part. Every member of a team runs this,
with the partners' workers of its own rank.
"""

from collections.abc import Sequence
from typing import Any

from ninefold.learn import epochs, evaluation, people, scoring, split
from ninefold.learn.cut import LeadEnd
from ninefold.learn.encrypted import training as one_pass
from ninefold.learn.fitting import LeadFit
from ninefold.learn.metrics import Metrics
from ninefold.learn.model import JOINT, OWN, Model
from ninefold.learn.pauses import restore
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
from ninefold.work.outcome import Outcome
from ninefold.work.step import Step


async def train(step: Step, team: Team, settings: Train, snapshot: SnapshotFile) -> Outcome:
    """Fits the lead's own model on all of its rows and then, if it has partners, the joint one on the matched rows."""
    saved = None if settings.level.one_pass else await restore(step, team)
    kind = {"recall": RecallSetup, "policy": PolicySetup}.get(settings.task, Setup)
    setup = kind(step, team, settings, snapshot, widens=split.widens(saved))
    model, figures = Model.begin(step, setup.design, setup.objective), dict[str, Any]()
    if settings.level.one_pass:
        fits, model.shares, scores = await one_pass.lead(step, team, setup, snapshot)
        cut_ends = list[LeadEnd]()
        figures = {"cut_width": model.numbers, "scores_per_person": model.numbers, "leak": dict(leak.NO_LEAK)}
    else:
        (fits, cut_ends), scores = await split.lead(step, team, setup, saved), {}
    main = fits.get(JOINT, fits[OWN])
    if cut_ends:
        figures = {"scores_per_person": main.numbers_sent, "leak": leak.worst([end.leak(main) for end in cut_ends])}

    with step.observer.span("evaluate"):
        verdict = await _try_policy(step, snapshot, cut_ends, main, fits[OWN], figures) if step.terms.policy else None
        report: dict[str, Any] = main.report() | figures
        report |= verdict.metrics if verdict else await _evaluate(cut_ends, main, fits[OWN])
    for part, fit in ({JOINT: main, OWN: fits[OWN]} if step.partners else fits).items():
        model.add(part, fit.rows.encoder, fit.weights())
    if not team.first:
        return Outcome()
    path, metrics = step.folders.model("model.safetensors"), report["metrics"]
    half = model.save(step.storage, path, setup.features, metrics)
    half.rows = step.earlier["match"].served("training", step.source.name, scores)
    people.record(step, snapshot, fits[OWN].schedule.roles, half)
    if isinstance(main.objective, Choices):
        half.actions = step.folders.model("actions")
        main.objective.catalogue.save(step.storage, half.actions)
    report["weights_sha256"] = half.weights_sha256
    warnings = setup.warnings + _warnings(main.schedule, metrics)
    outcome = Outcome(report={"train": report}, model=half, warnings=warnings)
    if verdict:
        verdict.add_to(outcome, step)
    return outcome


async def _evaluate(cut_ends: Sequence[LeadEnd], main: LeadFit, own: LeadFit) -> dict[str, Any]:
    """The holdout of the lead's own model starts with the matched rows of it."""
    objective, matched = main.objective, len(main.rows.holdout)
    await epochs.renew_moments(cut_ends, main, main.kept)
    assess = main.assessing(main.kept, fully=True)
    scored = await scoring.evaluate(cut_ends, main.kept, assess, main.rows.holdout.chunks())
    if main is own:
        return evaluation.report(objective, scored, None, None)
    assess = own.assessing(own.kept, fully=True)
    alone = await scoring.evaluate([], own.kept, assess, own.rows.holdout.chunks(0, matched))
    unmatched = await scoring.evaluate([], own.kept, assess, own.rows.holdout.chunks(matched))
    return evaluation.report(objective, scored, alone, unmatched)


async def _try_policy(
    step: Step,
    snapshot: SnapshotFile,
    cut_ends: Sequence[LeadEnd],
    main: LeadFit,
    own: LeadFit,
    figures: dict[str, Any],
) -> PolicyVerdict:
    """It adds to the `figures` what the comparison has shown the lead."""
    assert isinstance(main, BanditFit) and isinstance(own, BanditFit)
    others, numbers = await trial.of_others(step, snapshot, main, own)
    if step.partners:
        figures["scores_per_person"] += numbers
    await epochs.renew_moments(cut_ends, main, main.kept)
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
    elif metrics.get("auc") == 0.5:
        warnings.append("The model gives every held-out row the same score. Check the features, and the widths.")
    if schedule.settings.epochs is None and not schedule.stops_early:
        warnings.append(f"There are too few rows to tell when to stop, so training ran for {schedule.epochs} epochs.")
    return warnings
