"""A graph's checkpoints. Each worker streams its tables to a file of their own, which the joint commit then names."""

import time
from dataclasses import dataclass

from ninefold.jobs.graph.learning.fitting import GraphFit, blocks
from ninefold.jobs.graph.partitions.shard import fill
from ninefold.nn import checkpointing
from ninefold.nn.process_group import ProcessGroup
from ninefold.stage.context import StageContext

_WORK_A_SAVE = 10
"""Large tables are saved so rarely that saving takes at most a tenth of the time."""


@dataclass
class GraphCursor(checkpointing.NumericCursor):
    step: int = 0
    finished: bool = False
    seconds: float = 0.0
    loss: float = 0.0
    best: float = -float("inf")
    best_step: int = 0


class Saving:
    def __init__(self, context: StageContext, group: ProcessGroup, fit: GraphFit) -> None:
        self._context, self._group, self._fit = context, group, fit
        self._folder, self._least_interval = context.folders.checkpoints("node tables"), 0.0

    async def restore(self) -> GraphCursor:
        if (saved := await checkpointing.restore(self._context.checkpoints, self._group)) is None:
            return GraphCursor()
        cursor = GraphCursor.from_tensor(saved.pop("cursor"))
        self._fit.load_state_dict(saved)
        number, attempt = checkpointing.restored(self._context.checkpoints, self._group)
        with self._context.storage.open(path := self._path(number, attempt)) as file:
            for table in (*self._fit.tables, *self._fit.best_tables):
                fill(file, table, path)
        return cursor

    async def save_if_due(self, cursor: GraphCursor) -> None:
        context, group, began = self._context, self._group, time.monotonic()
        if not checkpointing.due(context.checkpoints, group, self._least_interval):
            return
        with context.observer.span("checkpoint", step=cursor.step):
            with context.storage.create(self._path(cursor.step, context.folders.attempt)) as file:
                for table in (*self._fit.tables, *self._fit.best_tables):
                    for block in blocks(table):
                        file.write(block.tobytes())
            state = self._fit.state_dict() | {"cursor": cursor.as_tensor()}
            await checkpointing.save(context.checkpoints, cursor.step, state, group)
            if group.first:
                for path in context.storage.files(self._folder):
                    if int(path.rpartition("/")[2].partition("-")[0]) < cursor.step:
                        context.storage.delete(path)
        self._least_interval = _WORK_A_SAVE * (time.monotonic() - began)

    def _path(self, number: int, attempt: int) -> str:
        return f"{self._folder}/{number}-{attempt}.{self._group.rank}"
