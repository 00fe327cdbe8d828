"""Whether a new policy replaces the one in use without a person's word."""

from ninefold.models.registry import Candidate, Version
from ninefold.stage.outcome import ServedRows


def decide(candidate: Candidate) -> bool:
    """The verdict also goes in the job's report."""
    before, objection, reason = candidate.in_use, None, "no other version was in use"
    if before is not None:
        _inherit_limits(candidate.version, before)
        objection = _objection(candidate, before)
        reason = objection or f"the lower bound of its gain over version {before.version} is above zero"
    if (obstacle := candidate.model.obstacle(candidate.version)) and (candidate.version.from_partner or not objection):
        objection = reason = obstacle
    candidate.report["policy"]["promotion"] = {"promoted": objection is None, "reason": reason}
    return objection is None


def _objection(candidate: Candidate, before: Version) -> str | None:
    model, version, report = candidate.model, candidate.version, candidate.report["policy"]
    rival, settings = f"version {before.version}", version.half.settings
    if not report["supported"]:
        return "the log cannot support a conclusion"
    if model.pinned.get(version.job) != before.key:
        return f"{rival} was put in use after the job was submitted"
    if "current" not in report:
        return f"it could not be compared with {rival}"
    if not candidate.passed:
        return f"the lower bound of its gain over {rival} is not above zero"
    if model.held:
        return f"a person has chosen {rival} over a later one"
    if version.parties[1:] and settings and settings.level.randomises_labels:
        return f'it earns more, but partners would see its promotion, which "{settings.level.name}" does not cover'
    return None


def _inherit_limits(version: Version, before: Version) -> None:
    """A log of live decisions does not say which actions each person may get.

    So a version that learned from one keeps the latest earlier rows of each data set that do. The partners' scores of
    those rows stay with the earlier version.
    """
    if version.half.rows and version.half.rows.logged:
        latest: dict[str, ServedRows] = {}
        for rows in before.kept:
            if rows.limited:
                latest.setdefault(rows.data_set, rows.model_copy(update={"scores": {}, "lookups": None}))
        version.inherited = list(latest.values())
