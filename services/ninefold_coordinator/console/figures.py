"""What the page of every job shows, whatever its kinds: its progress, timeline and version, and where its time goes."""

from typing import NamedTuple

from ninefold.models.registry import RegisteredModel, job_of
from ninefold.telemetry.records import StepTime
from ninefold_coordinator.job import Job

PARTS = {"compute": "Own compute", "bus": "Bus", "network": "Network", "partner": "Waiting for the partner"}


class JobVersion(NamedTuple):
    """The version that a job has stored or used, as the registry has it now."""

    model: str
    number: int
    stored: bool
    in_use: int | None
    """The number of the model's version that is in use."""
    promoted: bool
    """That is this version. At a partner, equal numbers do not show it, since a restored lead may repeat one."""
    kept: bool
    from_partner: bool


def version_of(job: Job, model: RegisteredModel | None) -> JobVersion | None:
    """Of a job's several versions, it is the one in use, or else the latest."""
    if model is None:
        return None
    in_use = model.in_use.version if model.in_use else None
    own = [version.version for version in model.versions if version.job == job.id]
    if not (number := in_use if in_use in own else max(own, default=job.own.model_version)):
        return None
    trained_by = job.id if own else job_of(job.own.model_job)
    found = next((one for one in model.versions if one.version == number and trained_by in ("", one.job)), None)
    stored, promoted = job.terms.training is not None, found is not None and found is model.in_use
    from_partner = bool(found and found.from_partner)
    return JobVersion(model.name, number, stored, in_use, promoted, found is not None, from_partner)


def csv_name(result: str) -> str:
    """The name under which a result is offered as CSV. One that is no table keeps its own."""
    return result.removesuffix(".parquet") + ".csv" if result.endswith(".parquet") else result


def steps(job: Job, progress: float) -> dict[str, float]:
    """The share of each of the job's sections that is done."""
    shares: dict[str, list[float]] = {}
    for number, stage in enumerate(job.plan):
        if number < job.own.done:
            share = 1.0
        else:
            share = progress if job.own.state == "running" and number == job.own.stage else 0.0
        shares.setdefault(stage.section, []).append(share)
    return {section: sum(own) / len(own) for section, own in shares.items()}


def verdict(times: StepTime, job: Job) -> tuple[str, str]:
    """The part of a training step that takes longest, and a sentence that says so."""
    part = max(times.parts, key=times.parts.__getitem__)
    share, peers = f"{times.parts[part] / (sum(times.parts.values()) or 1):.0%} of a step", " or ".join(job.peers)
    return part, {
        "compute": f"This party sets the pace: its own compute takes {share}.",
        "bus": f"The buses and gateways set the pace: they take {share}.",
        "network": f"The network sets the pace: it takes {share}.",
        "partner": f"The partner sets the pace: waiting for {peers} to compute takes {share}.",
    }[part]


def tone(moment: str) -> str:
    """The style of a line on the timeline."""
    if moment.startswith(("Attempt", "Resumed")):
        return "recovery"
    if moment.startswith("Left to a person"):
        return "awaiting_approval"
    ends = "failed", "rejected", "refused", "succeeded"
    return next((state for state in ends if moment.lower().startswith(state)), "plain")


def briefly(moment: str) -> str:
    """A line on the timeline. An approval's hash stands with the terms."""
    return (moment.partition(", on the terms")[0] if moment.startswith("Approved") else moment).rstrip(".")
