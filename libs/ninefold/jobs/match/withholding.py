"""Marks the rows that a kind keeps out of the match, before the rows are divided by their IDs."""

import itertools

import pyarrow as pa
from pydantic import BaseModel

from ninefold.jobs.match import spill
from ninefold.jobs.match.layout import TableLayout
from ninefold.jobs.match.requirements import Withholding, requirements_of
from ninefold.jobs.match.rows import Rows
from ninefold.jobs.match.spill import Extent
from ninefold.stage.context import StageContext
from ninefold.stage.subtask_scheduler import SubtaskScheduler
from ninefold.stage.subtasks import Subtask
from ninefold.tables.forgetting import forgotten
from ninefold.tables.snapshot import WITHHELD


class Described(BaseModel):
    rows: Extent


class Marked(BaseModel):
    chunks: list[Extent]


class Describe(Subtask[Described], stored_as="Describe"):
    """Keeps the few numbers that decide which rows of one chunk are withheld."""

    folder: str
    chunk: Extent
    rows_before: int

    async def do(self, context: StageContext) -> Described:
        layout, cells = TableLayout.load(context, self.folder), spill.load(context.storage, [self.chunk])
        rows, _ = Rows.check(layout, cells, self.rows_before, forgotten(context.storage, context.source.name))
        described = _withholding(context).describe(rows.as_snapshot(None))
        with spill.writer(context.storage, self.name) as file:
            return Described(rows=file.add(described))


class MarkWithheld(Subtask[Marked], stored_as="Mark"):
    described: list[Extent]

    async def do(self, context: StageContext) -> Marked:
        marks = pa.table({WITHHELD: _withholding(context).choose(spill.load(context.storage, self.described))})
        bounds = itertools.pairwise(itertools.accumulate((one.rows for one in self.described), initial=0))
        with spill.writer(context.storage, self.name) as file:
            return Marked(chunks=[file.add(marks[start:stop]) for start, stop in bounds])


def _withholding(context: StageContext) -> Withholding:
    withholding = requirements_of(context).withholding
    assert withholding is not None
    return withholding


async def mark_withheld(scheduler: SubtaskScheduler, layout: TableLayout) -> list[Extent]:
    """Returns the marks of each of the table's chunks."""
    folder, before = layout.folder, itertools.accumulate((chunk.rows for chunk in layout.chunks), initial=0)
    subtasks = [
        Describe(name=f"{folder}/described/{number}", folder=folder, chunk=chunk, rows_before=next(before))
        for number, chunk in enumerate(layout.chunks)
    ]
    described = [one.rows for one in await scheduler.alone(subtasks, lambda share: None)]
    mark = MarkWithheld(name=f"{folder}/followers", described=described)
    (marked,) = await scheduler.alone([mark], lambda share: None)
    return marked.chunks
