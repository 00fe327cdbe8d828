"""A graph's checkpoints. Each member streams its tables to a file of their own, which the joint commit then names."""

import time
from dataclasses import asdict, dataclass

import safetensors.torch
import torch

from ninefold.jobs.graph.learning.fitting import GraphFit, blocks
from ninefold.jobs.graph.partitions.shard import fill
from ninefold.nn.checkpoint_barrier import restore
from ninefold.nn.process_group import ProcessGroup
from ninefold.stage.context import StageContext

_WORK_A_SAVE = 10
"""Large tables are saved so rarely that it takes at most a tenth of the time."""


@dataclass
class GraphCursor:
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
        if (saved := await restore(self._context, self._group)) is None:
            return GraphCursor()
        values = zip(asdict(GraphCursor()).values(), saved.pop("cursor").tolist(), strict=True)
        self._fit.load_state_dict(saved)
        number, attempt = self._group.numbers(*self._context.checkpoints.restored)[0]
        with self._context.storage.open(path := self._path(number, attempt)) as file:
            for table in (*self._fit.tables, *self._fit.best_tables):
                fill(file, table, path)
        return GraphCursor(*(type(default)(value) for default, value in values))

    async def pause(self, cursor: GraphCursor) -> None:
        context, group, began = self._context, self._group, time.monotonic()
        if not group.numbers(context.checkpoints.due(self._least_interval))[0][0]:
            return
        with context.observer.span("checkpoint", step=cursor.step):
            with context.storage.create(self._path(cursor.step, context.folders.attempt)) as file:
                for table in (*self._fit.tables, *self._fit.best_tables):
                    for block in blocks(table):
                        file.write(block.tobytes())
            state = self._fit.state_dict() | {
                "cursor": torch.tensor(list(asdict(cursor).values()), dtype=torch.float64)
            }
            saved = safetensors.torch.save(state)
            if not group.first:
                context.checkpoints.write(cursor.step, saved, group.rank)
            group.wait_for_all()
            if group.first:
                await context.checkpoints.save(cursor.step, saved)
                for path in context.storage.files(self._folder):
                    if int(path.rpartition("/")[2].partition("-")[0]) < cursor.step:
                        context.storage.delete(path)
        self._least_interval = _WORK_A_SAVE * (time.monotonic() - began)

    def _path(self, number: int, attempt: int) -> str:
        return f"{self._folder}/{number}-{attempt}.{self._group.rank}"
