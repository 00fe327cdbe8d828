"""What the audit log says of a job. Each entry is committed with the job's own row, so none is lost or repeated."""

from ninefold.party.audit import Event
from ninefold.party.party import Party
from ninefold.store.base import Write
from ninefold_coordinator.job import Job

_ENDING = {"rejected": "reject", "cancelled": "cancel"}


async def record(party: Party, job: Job, *, between_tasks: bool) -> list[Write]:
    """The writes that bring the log up to date. It notes in the job what they hold."""
    if "submitted" not in job.recorded:  # That entry lists these tables.
        job.recorded += [f"read {name}" for name in job.tables]
    due = {key: event for key, event in _events(job).items() if key not in job.recorded}
    job.recorded += due
    events, writes = list(due.values()), []
    if between_tasks and (crossed := await party.crossed.draft(job.id)).row:
        place = sum(event.what not in ("model promoted", "ended") for event in events)
        events[place:place] = [Event(what="crossed", job=job.id, details=one) for one in crossed.row.listed()]
        crossed.row = None
        writes.append(crossed.write())
    return [*writes, *await party.audit.writes(events)]


def _events(job: Job) -> dict[str, Event]:
    def event(what: str, **details: object) -> Event:
        return Event(what=what, job=job.id, details=details)

    terms, digest = job.terms.model_dump(exclude_none=True), job.terms.digest()
    by, token, read = job.submitter, job.tokens.get("submit"), job.tables
    events = {"submitted": event("submitted", by=by, token=token, terms=terms, sha256=digest, tables=read)}
    events |= {f"read {name}": event("table read", name=name) for name in read}
    if job.referred:
        events["referred"] = event("left to a person", why=job.referred)
    if job.own.approved:
        events["approved again" if job.approved_before else "approved"] = event(
            "approved", party=job.party, by=job.approved_by, token=job.tokens.get("approve"), sha256=digest
        )
    for party in (party for party, theirs in job.heard.items() if theirs.approved):
        events[f"approved by {party}"] = event("approved", party=party, sha256=digest)
    if job.promotion:
        events["promoted"] = job.promotion
    if job.own.ended:
        token = job.tokens.get(_ENDING.get(job.own.state, ""))
        ended = events[f"{job.own.state} {job.own.run}"] = event(
            "ended", state=job.own.state, token=token, error=job.error
        )
        if job.own.state == "rejected":
            ended.details["by"] = "a rule or a check" if job.refused else "hand"
    return events
