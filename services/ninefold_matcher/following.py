"""Marks the followers among the lead's rows, before these are divided by their IDs.

A label may have another ID than its event, or none, so the choice is made over the whole table. It holds a few numbers
for each row in memory, as the replay of the file does afterwards.
"""

import itertools

import pyarrow as pa
from pydantic import BaseModel

from ninefold.events.room import are_bare
from ninefold.tables.followers import FOLLOWER, find_followers
from ninefold.tables.forgetting import forgotten
from ninefold.tables.hashing import hash_text
from ninefold.work.chores import Chore
from ninefold.work.crew import Crew
from ninefold.work.step import Step
from ninefold_matcher import spill
from ninefold_matcher.layout import Layout
from ninefold_matcher.rows import Rows
from ninefold_matcher.spill import Extent


class Described(BaseModel):
    rows: Extent


class Marked(BaseModel):
    chunks: list[Extent]


class Describe(Chore[Described]):
    """Keeps what decides which rows of one chunk are events."""

    folder: str
    chunk: Extent
    rows_before: int

    async def do(self, step: Step) -> Described:
        layout, cells = Layout.load(step.storage, self.folder), spill.load(step.storage, [self.chunk])
        rows, _ = Rows.check(layout, cells, self.rows_before, forgotten(step.storage, step.source.name))
        table = rows.as_snapshot(None)
        keyed = table["events"].is_valid().to_numpy()
        columns = {"names": hash_text(table["events"]), "times": table["times"], "keyed": keyed}
        with spill.writer(step.storage, self.name) as file:
            return Described(rows=file.add(pa.table(columns | {"bare": are_bare(table, keyed)})))


class Mark(Chore[Marked]):
    described: list[Extent]

    async def do(self, step: Step) -> Marked:
        table = spill.load(step.storage, self.described)
        names, times, keyed, bare = (table[name].to_numpy() for name in ("names", "times", "keyed", "bare"))
        marks = pa.table({FOLLOWER: find_followers(names, times, keyed=keyed, bare=bare)})
        bounds = itertools.pairwise(itertools.accumulate((one.rows for one in self.described), initial=0))
        with spill.writer(step.storage, self.name) as file:
            return Marked(chunks=[file.add(marks[start:stop]) for start, stop in bounds])


async def mark_followers(crew: Crew, layout: Layout) -> list[Extent]:
    """Returns the marks of each of the table's chunks."""
    folder, before = layout.folder, itertools.accumulate((chunk.rows for chunk in layout.chunks), initial=0)
    chores = [
        Describe(name=f"{folder}/described/{number}", folder=folder, chunk=chunk, rows_before=next(before))
        for number, chunk in enumerate(layout.chunks)
    ]
    described = [one.rows for one in await crew.alone(chores, lambda share: None)]
    (marked,) = await crew.alone([Mark(name=f"{folder}/followers", described=described)], lambda share: None)
    return marked.chunks
