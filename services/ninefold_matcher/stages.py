"""The matcher's stages: each reads this party's table, matches it, and leaves a snapshot for the trainer.

A stage only directs. The work is in chores, which any of the party's matchers may do.
"""

import time
from typing import Any, Literal

from ninefold.decided.table import require_some
from ninefold.errors import ProtocolError
from ninefold.events.roles import Roles
from ninefold.spec.stream import deciding_model
from ninefold.v1.psi_pb2 import Unattributed
from ninefold.work.crew import Crew
from ninefold.work.outcome import Outcome
from ninefold.work.step import Step
from ninefold_matcher import tagging
from ninefold_matcher.alignment import most_added_rows
from ninefold_matcher.assembling import Assemble
from ninefold_matcher.demands import Demands
from ninefold_matcher.layout import Layout
from ninefold_matcher.reading import read_table
from ninefold_matcher.reporting import Reporter
from ninefold_matcher.rounds import Course, between

MATCHED = "matched.parquet"

_READ, _WRITTEN = 0.05, 0.95
"""The share of the stage that is done at those two points."""


async def check(step: Step) -> Outcome:
    """Whether the header suits this party's role in the job. Sends nothing and writes nothing."""
    if (model := deciding_model(step.source.path)) is not None:
        require_some(step.storage, model)  # its columns are known only once all of it is read
    else:
        (Roles if step.stream else Demands).of(step)
    return Outcome()


async def match(step: Step) -> Outcome:
    """Prepares the job's first table. With partners, its matched rows are also a result."""
    if step.terms.online and step.terms.online.stream:
        return await (tagging.lead if step.leads else tagging.partner)(step)
    return await _prepare(step, result=bool(step.terms.partners))


async def match_to_score(step: Step) -> Outcome:
    """Prepares the table that [predict] names, in a job that trains on another."""
    outcome = await _prepare(step, result=False)
    outcome.report = {"predict": outcome.report}
    return outcome


async def build(step: Step) -> Outcome:
    """Builds a graph on the nodes that `match` has read."""
    from ninefold_matcher.graphing import build_graph  # here, since only this stage needs numba

    return build_graph(step)


async def _prepare(step: Step, *, result: bool) -> Outcome:
    started, crew, section, furthest = time.monotonic(), Crew(step), step.terms.match, 0.0
    result, snapshot = result and not (section and section.count_only), bool(step.terms.learning or step.terms.predict)

    def progress(share: float) -> None:
        nonlocal furthest
        if share > furthest:
            step.progress(furthest := share)

    layout = await read_table(step, crew, between(progress, 0, _READ))
    course = Course(step, crew, layout, result=result, snapshot=snapshot)
    await course.run(between(progress, _READ, _WRITTEN))
    negatives = await _count_negatives(step, layout, course) if layout.negatives else 0

    paths: dict[Literal["result", "snapshot"], str] = {}
    if result:
        paths["result"] = step.folders.result(MATCHED)
    if snapshot:
        paths["snapshot"] = step.folders.work(f"{step.stage.name}.parquet")
    chores = [_assembly(step, layout, course, negatives, form, path) for form, path in paths.items()]
    files = dict(zip(paths, await crew.alone(chores, between(progress, _WRITTEN, 1)), strict=True))
    for path in {extent.path for chore in chores for extent in chore.matched}:
        step.storage.delete(path)

    reporter = Reporter(step, layout, course, negatives)
    report: dict[str, Any] = {"data": reporter.account()}
    if section is not None:
        report["match"] = reporter.match() | {"seconds": round(time.monotonic() - started, 3)}
    logged = deciding_model(step.source.path) is not None
    return Outcome(
        report=report,
        results={MATCHED: files["result"].path} if result else {},
        rows=files["snapshot"].path if snapshot else None,
        features=layout.kinds,
        ids=layout.ids,
        types={name: vars(found) for name, found in layout.types.items()},
        logged=logged,
        limited=layout.decides and layout.options.allowed is not None and not logged,
        warnings=reporter.warnings,
    )


async def _count_negatives(step: Step, layout: Layout, course: Course) -> int:
    """The lead learns how many of the partner's rows were not attributed, and nothing else of them."""
    if not step.leads:
        count = sum(part.rest.rows for part in course.rounds[-1].written)
        await step.channel.send(step.lead, Unattributed(rows=count))
        return count
    (partner,) = step.partners
    rows: int = (await step.channel.receive(partner, Unattributed)).rows
    if rows > most_added_rows(sum(one.their_ids for one in course.rounds), len(layout.types)):
        raise ProtocolError(f"{partner.party} has more unattributed rows than a lead accepts for so few IDs.")
    return rows


def _assembly(
    step: Step, layout: Layout, course: Course, negatives: int, form: Literal["result", "snapshot"], path: str
) -> Assemble:
    written = [part for one in course.rounds for part in one.written]
    rest = [extent for part in written for extent in getattr(part.rest, form)]
    return Assemble(
        name=f"{course.folder}/{form}",
        folder=layout.folder,
        path=path,
        form=form,
        matched=[extent for part in written for extent in getattr(part.matched, form)],
        negatives=negatives if step.leads else rest,
        unmatched=rest if step.leads else [],
    )
