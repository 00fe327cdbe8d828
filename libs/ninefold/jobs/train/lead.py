"""The lead's side of training: it fits its networks, measures them on the holdout, and stores its half.

`split` and `encrypted.training` hold the two protocols by which partners take part. Every member of a team runs this,
with the partners' workers of its own rank.
"""

from collections.abc import Sequence
from typing import Any

from ninefold.evaluation import holdout
from ninefold.evaluation.metrics import Metrics
from ninefold.jobs.policy import trial
from ninefold.jobs.policy.evaluation import PolicyVerdict, judge
from ninefold.jobs.policy.fitting import BanditFit
from ninefold.jobs.policy.objective import PolicyObjective
from ninefold.jobs.policy.section import Policy
from ninefold.jobs.policy.setup import PolicySetup
from ninefold.jobs.train.recall_setup import RecallSetup
from ninefold.jobs.train.setup import Setup
from ninefold.models import people
from ninefold.models.file import JOINT, OWN, Model
from ninefold.nn import epochs, scoring
from ninefold.nn.checkpoint_barrier import restore
from ninefold.nn.fitting import LeadFit
from ninefold.nn.process_group import ProcessGroup
from ninefold.nn.schedule import Schedule
from ninefold.protection.audit import leak
from ninefold.protection.encrypted import training as one_pass
from ninefold.protection.plain import training
from ninefold.protection.plain.endpoints import LeadEndpoint
from ninefold.spec.training import Training
from ninefold.stage.context import StageContext
from ninefold.stage.outcome import Outcome
from ninefold.tables.snapshot import SnapshotFile


async def train(context: StageContext, group: ProcessGroup, settings: Training, snapshot: SnapshotFile) -> Outcome:
    """Fits the lead's own model on all of its rows and then, if it has partners, the joint one on the matched rows."""
    saved = None if settings.level.one_pass else await restore(context, group)
    kind = {"recall": RecallSetup, "policy": PolicySetup}.get(settings.task, Setup)
    setup = kind(context, group, settings, snapshot, widens=training.widens(saved))
    model, figures = Model.begin(context, setup.design, setup.objective), dict[str, Any]()
    if settings.level.one_pass:
        fits, model.shares, scores = await one_pass.lead(context, group, setup, snapshot)
        endpoints = list[LeadEndpoint]()
        figures = {"cut_width": model.numbers, "scores_per_person": model.numbers, "leak": dict(leak.NO_LEAK)}
    else:
        (fits, endpoints), scores = await training.lead(context, group, setup, saved), {}
    main = fits.get(JOINT, fits[OWN])
    if endpoints:
        figures = {"scores_per_person": main.numbers_sent, "leak": leak.worst([end.leak(main) for end in endpoints])}

    with context.observer.span("evaluate"):
        verdict = (
            await _try_policy(context, snapshot, endpoints, main, fits[OWN], figures)
            if context.terms.section(Policy)
            else None
        )
        report: dict[str, Any] = main.report() | figures
        report |= verdict.metrics if verdict else await _evaluate(endpoints, main, fits[OWN])
    for part, fit in ({JOINT: main, OWN: fits[OWN]} if context.partners else fits).items():
        model.add(part, fit.rows.encoder, fit.weights())
    if not group.first:
        return Outcome()
    path, metrics = context.folders.model("model.safetensors"), report["metrics"]
    half = model.save(context.storage, path, setup.features, metrics)
    half.rows = context.earlier["match"].served("training", context.source.name, scores)
    people.record(context, snapshot, fits[OWN].schedule.roles, half)
    if isinstance(main.objective, PolicyObjective):
        half.actions = context.folders.model("actions")
        main.objective.catalogue.save(context.storage, half.actions)
    report["weights_sha256"] = half.weights_sha256
    warnings = setup.warnings + _warnings(main.schedule, metrics)
    outcome = Outcome(report={"train": report}, model=half, warnings=warnings)
    if verdict:
        verdict.add_to(outcome, context)
    return outcome


async def _evaluate(endpoints: Sequence[LeadEndpoint], main: LeadFit, own: LeadFit) -> dict[str, Any]:
    """The holdout of the lead's own model starts with the matched rows of it."""
    objective, matched = main.objective, len(main.rows.holdout)
    await epochs.renew_moments(endpoints, main.kept)
    assess = main.assessing(main.kept, fully=True)
    scored = await scoring.evaluate(endpoints, main.kept, assess, main.rows.holdout.chunks())
    if main is own:
        return holdout.report(objective, scored, None, None)
    assess = own.assessing(own.kept, fully=True)
    alone = await scoring.evaluate([], own.kept, assess, own.rows.holdout.chunks(0, matched))
    unmatched = await scoring.evaluate([], own.kept, assess, own.rows.holdout.chunks(matched))
    return holdout.report(objective, scored, alone, unmatched)


async def _try_policy(
    context: StageContext,
    snapshot: SnapshotFile,
    endpoints: Sequence[LeadEndpoint],
    main: LeadFit,
    own: LeadFit,
    figures: dict[str, Any],
) -> PolicyVerdict:
    """It adds to the `figures` what the comparison has shown the lead."""
    assert isinstance(main, BanditFit) and isinstance(own, BanditFit)
    others, numbers = await trial.of_others(context, snapshot, main, own)
    if context.partners:
        figures["scores_per_person"] += numbers
    await epochs.renew_moments(endpoints, main.kept)
    whole = await trial.completed(others, endpoints, main, own)
    start = context.stored_model.settings if context.stored_model else None
    return judge(whole, own, snapshot, start) if main.group.first else PolicyVerdict({})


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
