"""How many rows each model has lately answered jointly, and how many alone.

A request only adds to a number in memory. Every coordinator adds its numbers to the model's one row in the store a
moment later, so the row is the whole party's, and outlasts a restart.
"""

import asyncio
import contextlib
import secrets
import time
from typing import NamedTuple, NoReturn

from pydantic import BaseModel

from ninefold.errors import Unavailable
from ninefold.party.party import Party
from ninefold.store.table import Table
from ninefold.tasks import contained, keep_trying
from ninefold_coordinator.model_versions import Answered, RecentAnswers

HOUR, DAY, PERIOD = 3600, 86_400, 300
"""The last hour is kept in periods, and the rest of the day in hours."""
WRITE_AFTER, LAST_WRITE_WITHIN = 2.0, 1.0
MOST_VERSIONS, OTHER_VERSIONS, REMEMBERED_BATCHES = 8, 0, 32


class CountedBatch(NamedTuple):
    name: str
    """It is random. A write that failed may have happened, and must not count twice when it is tried again."""
    time: float
    rows: dict[int, list[int]]
    """By version: the joint rows, and the others."""


class AnswerHistory(BaseModel):
    versions: dict[int, dict[int, tuple[int, int]]] = {}
    """The rows by the start of their period. The versions that answered longest ago are merged as OTHER_VERSIONS."""
    batches: list[str] = []

    def add(self, batch: CountedBatch) -> "AnswerHistory":
        if batch.name in self.batches:
            return self
        now = int(batch.time)
        counts = [(version, *one) for version, periods in self.versions.items() for one in periods.items()]
        counts += [(version, now - now % PERIOD, (joint, alone)) for version, (joint, alone) in batch.rows.items()]
        counts = sorted((one for one in counts if one[1] > now - DAY), key=lambda one: (one[1], one[0]), reverse=True)
        latest = dict.fromkeys([*batch.rows, *(version for version, _, _ in counts if version != OTHER_VERSIONS)])
        kept, merged = list(latest)[:MOST_VERSIONS], AnswerHistory()
        for version, start, (joint, alone) in counts:
            periods = merged.versions.setdefault(version if version in kept else OTHER_VERSIONS, {})
            period = start if start > now - HOUR else start - start % HOUR
            before = periods.get(period, (0, 0))
            periods[period] = before[0] + joint, before[1] + alone
        merged.batches = [*self.batches, batch.name][-REMEMBERED_BATCHES:]
        return merged

    def recent(self, now: float, version: int | None = None) -> RecentAnswers:
        return RecentAnswers(hour=self._since(now - HOUR, version), day=self._since(now - DAY, version))

    def _since(self, since: float, version: int | None) -> Answered:
        chosen = self.versions.values() if version is None else [self.versions.get(version, {})]
        counts = [rows for periods in chosen for start, rows in periods.items() if start > since]
        joint, alone = sum(rows[0] for rows in counts), sum(rows[1] for rows in counts)
        return Answered(joint=joint, alone=alone, joint_share=joint / (joint + alone) if joint + alone else None)


def histories(party: Party) -> Table[AnswerHistory]:
    """By the name of a model that this party leads."""
    return Table(party.store, "answers", AnswerHistory)


class AnswerCounter:
    def __init__(self, table: Table[AnswerHistory]) -> None:
        self._table, self._any = table, asyncio.Event()
        self._counted: dict[str, dict[int, list[int]]] = {}
        self._unwritten: list[tuple[str, CountedBatch]] = []

    def count(self, model: str, version: int, joint: int, alone: int) -> None:
        if joint or alone:
            rows = self._counted.setdefault(model, {}).setdefault(version, [0, 0])
            rows[0] += joint
            rows[1] += alone
            self._any.set()

    async def run(self) -> NoReturn:
        try:
            while True:
                await self._any.wait()
                await asyncio.sleep(WRITE_AFTER)
                await keep_trying("store the counts of answers", self.write)
        finally:
            with contextlib.suppress(Unavailable, TimeoutError):
                async with asyncio.timeout(LAST_WRITE_WITHIN):
                    await self.write()

    async def write(self) -> None:
        """What is counted while the store is away gathers in one batch, which is made once the earlier are stored."""
        await self._write_batches()
        self._any.clear()
        counted, self._counted, now = self._counted, {}, time.time()
        self._unwritten = [(model, CountedBatch(secrets.token_hex(6), now, rows)) for model, rows in counted.items()]
        await self._write_batches()

    async def _write_batches(self) -> None:
        while self._unwritten:
            await self._add(*self._unwritten[-1])
            self._unwritten.pop()

    async def _add(self, model: str, batch: CountedBatch) -> None:
        with contained("store the counts of answers"):
            await self._table.update(model, lambda history: (history or AnswerHistory()).add(batch))
