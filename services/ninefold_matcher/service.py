"""The matcher service. Its workers run the functions in `stages`, which this process never imports."""

from collections.abc import Callable
from typing import NoReturn

from ninefold.party.party import Party
from ninefold.runtime.service import TaskService


async def run(party: Party, ready: Callable[[], None]) -> NoReturn:
    await TaskService(party, "matcher").run(ready)
