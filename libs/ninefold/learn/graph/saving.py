"""A graph's checkpoints. Each member streams its tables to a file of their own, which the joint commit then names."""

import time
from dataclasses import asdict, dataclass

import safetensors.torch
import torch

from ninefold.graphs.shard import fill
from ninefold.learn.graph.fitting import GraphFit, blocks
from ninefold.learn.pauses import restore
from ninefold.learn.team import Team
from ninefold.work.step import Step

_WORK_A_SAVE = 10
"""Large tables are saved so rarely that it takes at most a tenth of the time."""


@dataclass
class Cursor:
    step: int = 0
    finished: bool = False
    seconds: float = 0.0
    loss: float = 0.0
    best: float = -float("inf")
    best_step: int = 0


class Saving:
    def __init__(self, step: Step, team: Team, fit: GraphFit) -> None:
        self._step, self._team, self._fit = step, team, fit
        self._folder, self._least_interval = step.folders.checkpoints("node tables"), 0.0

    async def restore(self) -> Cursor:
        if (saved := await restore(self._step, self._team)) is None:
            return Cursor()
        values = zip(asdict(Cursor()).values(), saved.pop("cursor").tolist(), strict=True)
        self._fit.load_state_dict(saved)
        number, attempt = self._team.numbers(*self._step.checkpoints.restored)[0]
        with self._step.storage.open(path := self._path(number, attempt)) as file:
            for table in (*self._fit.tables, *self._fit.best_tables):
                fill(file, table, path)
        return Cursor(*(type(default)(value) for default, value in values))

    async def pause(self, cursor: Cursor) -> None:
        step, team, began = self._step, self._team, time.monotonic()
        if not team.numbers(step.checkpoints.due(self._least_interval))[0][0]:
            return
        with step.observer.span("checkpoint", step=cursor.step):
            with step.storage.create(self._path(cursor.step, step.folders.attempt)) as file:
                for table in (*self._fit.tables, *self._fit.best_tables):
                    for block in blocks(table):
                        file.write(block.tobytes())
            state = self._fit.state_dict() | {
                "cursor": torch.tensor(list(asdict(cursor).values()), dtype=torch.float64)
            }
            saved = safetensors.torch.save(state)
            if not team.first:
                step.checkpoints.write(cursor.step, saved, team.rank)
            team.wait_for_all()
            if team.first:
                await step.checkpoints.save(cursor.step, saved)
                for path in step.storage.files(self._folder):
                    if int(path.rpartition("/")[2].partition("-")[0]) < cursor.step:
                        step.storage.delete(path)
        self._least_interval = _WORK_A_SAVE * (time.monotonic() - began)

    def _path(self, number: int, attempt: int) -> str:
        return f"{self._folder}/{number}-{attempt}.{self._team.rank}"
