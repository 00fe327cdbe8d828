"""Runs a stage on several workers at once. Each talks to the other parties' workers of its own rank."""

import importlib

from ninefold.stage.context import StageContext
from ninefold.stage.outcome import Outcome
from ninefold.stage.subtasks import Subtask
from ninefold.stage.threads import in_thread
from ninefold.tasks import together


async def on_all_workers(context: StageContext) -> Outcome:
    """Each worker calls `share(context, rank)` of the stage's module. This one has rank 0, and gives the outcome."""
    first, *others = (
        WorkerShare(name=context.folders.work(f"shares/{rank}"), rank=rank) for rank in range(context.stage.workers)
    )
    if not others:
        return await first.do(context)
    orders = [share.order(share.rank, repeated=False) for share in others]
    # In a further thread, so that the loss of another worker is noticed while this one waits for it.
    outcome, *_ = await together(in_thread(lambda: first.do(context)), *map(context.helpers.do_beside, orders))
    assert outcome is not None
    return outcome


class WorkerShare(Subtask[Outcome], stored_as="Share"):
    rank: int

    async def do(self, context: StageContext) -> Outcome:
        outcome: Outcome = await importlib.import_module(context.stage.module).share(context, self.rank)
        return outcome
