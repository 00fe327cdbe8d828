"""Whether a new policy replaces the one in use without a person's word."""

from typing import Any

from ninefold.models.registry import RegisteredModel, Version
from ninefold.stage.outcome import ModelHalf
from ninefold_coordinator.job import Job


def decide(model: RegisteredModel, before: Version | None, job: Job, half: ModelHalf) -> None:
    """Of the version that the job has just added. The verdict goes in the job's report."""
    report = job.earlier["train"].report["policy"]
    if before is None:
        report["promotion"] = {"promoted": True, "reason": "no other version was in use"}
        return
    objection = _objection(model, before, job, half, report)
    if objection is None:
        model.promotions, model.revision = [*model.promotions, job.own.model_version], model.revision + 1
    reason = objection or f"the lower bound of its gain over version {before.version} is above zero"
    report["promotion"] = {"promoted": objection is None, "reason": reason}


def _objection(
    model: RegisteredModel, before: Version, job: Job, half: ModelHalf, report: dict[str, Any]
) -> str | None:
    rival = f"version {before.version}"
    if not report["supported"]:
        return "the log cannot support a conclusion"
    if model.pinned.get(job.id) != before.key:
        return f"{rival} was put in use after the job was submitted"
    if "current" not in report:
        return f"it could not be compared with {rival}"
    if half.beats != before.half.path:
        return f"the lower bound of its gain over {rival} is not above zero"
    if model.held:
        return f"a person has chosen {rival} over a later one"
    if job.terms.partners and half.settings and half.settings.level.randomises_labels:
        return f'it earns more, but partners would see its promotion, which "{half.settings.level.name}" does not cover'
    return None
