"""What a person may do to a job. Each is safe to repeat, and says why when it cannot be done."""

from ninefold.errors import InputError
from ninefold_coordinator.job import Job
from ninefold_coordinator.lifecycle import life
from ninefold_coordinator.lifecycle.repository import Conflict
from ninefold_coordinator.party_status import FINAL, MAX_REASON


class TooLate(InputError):
    """The job's state does not allow this."""


def approve(job: Job, now: float, sha256: str | None = None) -> None:
    """`sha256` is the hash of the terms that the person has read."""
    if sha256 is not None and sha256.strip().lower() != job.terms.digest():
        raise Conflict(f"Job {job.id} has other terms than those with that hash, so it was not approved.")
    if job.own.ended and not (job.own.approved and job.own.state == "succeeded"):
        raise _ended(job, "approved")
    if not job.own.approved:
        job.own.approved, job.own.reason, job.approved_by = True, "", "hand"
        job.lines.append(f"Approved by hand, on the terms {job.terms.digest()}.")


def reject(job: Job, now: float, reason: str | None = None) -> None:
    """The other parties are told the reason."""
    reason = " ".join((reason or "").split())
    if len(reason) > MAX_REASON or not reason.isprintable():
        raise InputError(f"A reason is printable text of at most {MAX_REASON} characters.")
    if job.own.state == "rejected":
        return
    if job.own.ended:
        raise _ended(job, "rejected")
    if job.own.approved:
        raise TooLate(f"This party has already approved job {job.id}. Use `ninefold cancel` to stop it.")
    job.own.by_hand, job.own.reason = True, reason
    life.end(job, "rejected", now, life.rejection(job.party, job.own), reason)


def cancel(job: Job, now: float) -> None:
    if job.own.state == "cancelled":
        return
    if job.own.state in FINAL:
        raise _ended(job, "cancelled")
    if not job.leads and job.own.done == len(job.plan):
        # The lead may already have committed the model, and then this party must keep its half.
        raise TooLate(f"This party has finished its side of job {job.id}, so only {job.terms.lead} can cancel it.")
    life.end(job, "cancelled", now, f"{job.party} cancelled the job.")


def resume(job: Job, now: float) -> None:
    if job.own.state in FINAL:
        raise _ended(job, "resumed")
    if job.own.ended:
        job.lines.append("Resumed by hand.")
        life.reopen(job, job.own.run + 1)


def _ended(job: Job, verb: str) -> TooLate:
    state = "succeeded" if job.own.state == "succeeded" else f"ended as {job.own.state}"
    return TooLate(f"Job {job.id} cannot be {verb}: it has {state}." + (f" {job.error}" if job.error else ""))
