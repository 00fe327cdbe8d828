"""The trainer service. Its workers train and predict, and its replica serves. This process loads no torch."""

from collections.abc import Callable
from typing import NoReturn

from ninefold.party.party import Party
from ninefold.runtime.service import TaskService
from ninefold.tasks import race
from ninefold_trainer.replica_supervisor import supervise_replica


async def run(party: Party, ready: Callable[[], None]) -> NoReturn:
    await race(TaskService(party, "trainer").run(ready), supervise_replica(party))
