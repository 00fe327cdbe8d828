"""The job that prepares a version's look-ups when a person promotes it."""

from typing import Any

from ninefold.jobs.job import Terms


def preparing_again(last: Terms, parties: list[str], version: int) -> dict[str, Any]:
    """Returns a job file. It reads and matches the tables that the job `last` scored, for those of its parties."""
    values: dict[str, Any] = {
        "name": last.model_name,
        "priority": last.priority,
        "parties": {party: {"data": last.data(party, to_score=True)} for party in parties},
        "predict": {"model": last.model_name, "version": version, "live": True},
    }
    if last.match and len(parties) > 1:
        values["match"] = last.match.model_dump(exclude_none=True)
    return values
