"""A worker in a pod does nothing until all pods of its task run, which the coordinator says by naming them."""

import asyncio

from ninefold.party.party import Party
from ninefold.party.task import REPORT_EVERY, seat_key
from ninefold.runtime.launcher import Assignment
from ninefold.tasks import keep_trying


async def let_in(party: Party, key: str, rank: int, pod: str, service: str) -> Assignment | None:
    """Returns None if the task has ended, or has gone to other pods."""
    while (task := await keep_trying("read the task", lambda: party.tasks.get(key))) and not task.ended:
        if task.worker is not None:
            if task.pods[rank : rank + 1] != [pod]:
                return None
            if not rank:
                return Assignment("task", key, pod, service)
            if await keep_trying("read its row", lambda: party.helpers.has(seat_key(key, rank))):
                return Assignment("helper", seat_key(key, rank), pod, service)
        await asyncio.sleep(REPORT_EVERY)
    return None
