"""What the page of every job shows, whatever its kinds: its progress, its timeline, and where its time goes."""

from ninefold.telemetry.records import StepTime
from ninefold_coordinator.job import Job

PARTS = {"compute": "Own compute", "bus": "Bus", "network": "Network", "partner": "Waiting for the partner"}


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
    return next((state for state in ("failed", "rejected", "succeeded") if moment.lower().startswith(state)), "plain")
