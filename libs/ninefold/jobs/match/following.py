"""Marks the followers among the lead's rows, before these are divided by their IDs.

A label may have another ID than its event, or none, so the choice is made over the whole table. It holds a few numbers
for each row in memory, as the replay of the file does afterwards.
"""

import itertools

import pyarrow as pa
from pydantic import BaseModel

from ninefold.jobs.match import spill
from ninefold.jobs.match.layout import TableLayout
from ninefold.jobs.match.rows import Rows
from ninefold.jobs.match.spill import Extent
from ninefold.jobs.online.events.label_buffer import are_bare
from ninefold.stage.context import StageContext
from ninefold.stage.subtask_scheduler import SubtaskScheduler
from ninefold.stage.subtasks import Subtask
from ninefold.tables.followers import FOLLOWER, find_followers
from ninefold.tables.forgetting import forgotten
from ninefold.tables.hashing import hash_text


class Described(BaseModel):
    rows: Extent


class Marked(BaseModel):
    chunks: list[Extent]


class Describe(Subtask[Described], stored_as="Describe"):
    """Keeps what decides which rows of one chunk are events."""

    folder: str
    chunk: Extent
    rows_before: int

    async def do(self, context: StageContext) -> Described:
        layout, cells = TableLayout.load(context.storage, self.folder), spill.load(context.storage, [self.chunk])
        rows, _ = Rows.check(layout, cells, self.rows_before, forgotten(context.storage, context.source.name))
        table = rows.as_snapshot(None)
        keyed = table["events"].is_valid().to_numpy()
        columns = {"names": hash_text(table["events"]), "times": table["times"], "keyed": keyed}
        with spill.writer(context.storage, self.name) as file:
            return Described(rows=file.add(pa.table(columns | {"bare": are_bare(table, keyed)})))


class MarkFollowers(Subtask[Marked], stored_as="Mark"):
    described: list[Extent]

    async def do(self, context: StageContext) -> Marked:
        table = spill.load(context.storage, self.described)
        names, times, keyed, bare = (table[name].to_numpy() for name in ("names", "times", "keyed", "bare"))
        marks = pa.table({FOLLOWER: find_followers(names, times, keyed=keyed, bare=bare)})
        bounds = itertools.pairwise(itertools.accumulate((one.rows for one in self.described), initial=0))
        with spill.writer(context.storage, self.name) as file:
            return Marked(chunks=[file.add(marks[start:stop]) for start, stop in bounds])


async def mark_followers(scheduler: SubtaskScheduler, layout: TableLayout) -> list[Extent]:
    """Returns the marks of each of the table's chunks."""
    folder, before = layout.folder, itertools.accumulate((chunk.rows for chunk in layout.chunks), initial=0)
    subtasks = [
        Describe(name=f"{folder}/described/{number}", folder=folder, chunk=chunk, rows_before=next(before))
        for number, chunk in enumerate(layout.chunks)
    ]
    described = [one.rows for one in await scheduler.alone(subtasks, lambda share: None)]
    (marked,) = await scheduler.alone(
        [MarkFollowers(name=f"{folder}/followers", described=described)], lambda share: None
    )
    return marked.chunks
