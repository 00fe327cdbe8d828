"""Turns a stored job back into a job file, so that a person can correct it and submit it again."""

import contextlib
import copy
from typing import Any

import tomli_w

from ninefold.errors import InputError
from ninefold.jobs.job import JobFile, Terms
from ninefold.jobs.kinds import kinds_of
from ninefold.spec.resources import Request
from ninefold.spec.table import TableOptions


def as_job_file(terms: Terms, party: str, options: TableOptions, resources: Request) -> str:
    """Submitted at `party`, the file gives the same terms, with the same keys and resources of that party's own.

    It leaves out what submitting fills in. A job of one party has the protection "plain" in its terms, for example,
    and must not keep it unasked when a partner is added.
    """
    values = terms.model_dump(exclude_defaults=True, exclude={"members"})
    values["parties"] = {member.party: {"data": member.data} for member in terms.members}
    values["parties"][party] |= options.given()
    if asked := resources.model_dump(exclude_defaults=True):
        values["resources"] = asked
    wanted = _terms_of(values)
    for kind, _ in kinds_of(terms) if wanted else ():
        for key in [*values[kind.name], None]:
            if _terms_of(shorter := _without(values, kind.name, key)) == wanted:
                values = shorter
    first = {key: values.pop(key) for key in ("name", "parties")}
    return tomli_w.dumps(first | values)


def _without(values: dict[str, Any], section: str, key: str | None) -> dict[str, Any]:
    """Leaves out one key of the section, or with None the whole section."""
    shorter = copy.deepcopy(values)
    if key is None:
        del shorter[section]
    else:
        del shorter[section][key]
    return shorter


def _terms_of(values: dict[str, Any]) -> Terms | None:
    with contextlib.suppress(InputError):
        return JobFile.parse(values, "the job").terms()
    return None
