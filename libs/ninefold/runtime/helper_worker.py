"""A helper worker. It does the subtasks that it is given, for as long as its row and the stage's task last."""

import asyncio
import time

from ninefold.party.party import Party
from ninefold.party.task import LOOK_EVERY, HelperWorker
from ninefold.runtime.launcher import Assignment
from ninefold.runtime.stage_runner import StageRunner, failure_of
from ninefold.tasks import keep_trying, stop

BEAT_EVERY = 1.0


async def work(party: Party, assignment: Assignment) -> None:
    helper = await keep_trying("read its row", lambda: party.helpers.get(assignment.key))
    if helper is None or helper.worker != assignment.worker:
        return
    if task := await keep_trying("read the task", lambda: party.tasks.get(helper.task)):
        await _HelperWorker(party, assignment.key, helper, StageRunner(party, task)).run()


class _HelperWorker:
    def __init__(self, party: Party, key: str, helper: HelperWorker, runner: StageRunner) -> None:
        self._party = party
        self._key = key
        self._helper = helper
        """This worker's copy of its row. `_report` writes only the fields that the worker owns."""
        self._runner = runner
        self._taken = 0

    async def run(self) -> None:
        if not self._helper.given:  # then its first heartbeat says that it is ready for orders
            await self._runner.load()
        doing: asyncio.Task[None] | None = None
        report_at = 0.0
        try:
            while True:
                if time.monotonic() >= report_at:
                    if not await keep_trying("write a heartbeat", self._report) or self._helper.failure:
                        return
                    report_at = time.monotonic() + BEAT_EVERY
                if doing is None:
                    doing = await keep_trying("look for an order", self._take)
                elif (await asyncio.wait([doing], timeout=report_at - time.monotonic()))[0]:
                    error = doing.exception()
                    self._helper.failure = failure_of(error) if error else None
                    self._helper.finished, doing, report_at = self._taken, None, 0
        finally:
            await stop(*filter(None, [doing]))

    async def _take(self) -> asyncio.Task[None] | None:
        row = await self._party.helpers.get(self._key)
        if row is None or row.order is None or row.given == self._taken:
            await asyncio.sleep(LOOK_EVERY)
            return None
        self._taken, self._helper.progress = row.given, 0
        return asyncio.create_task(self._runner.do(row.order, lambda share: setattr(self._helper, "progress", share)))

    async def _report(self) -> bool:
        """Writes a heartbeat, and returns False if this worker is no longer wanted."""
        helper = self._helper
        helper.beat += 1
        await self._runner.report(now=True)

        def write(row: HelperWorker | None) -> HelperWorker | None:
            if row is None or row.worker != helper.worker or row.failure:
                return row
            own = {name: getattr(helper, name) for name in ("beat", "finished", "failure")}
            current = {"order": None, "progress": helper.progress} if row.given == self._taken else {}
            return row.model_copy(update=own | current)

        row = await self._party.helpers.update(self._key, write)
        return row is not None and row.beat == helper.beat and await self._party.tasks.has(helper.task)
