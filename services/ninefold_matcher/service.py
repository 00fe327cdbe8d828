"""The matcher service. Its workers run the stages that read and match tables, whose code this process never imports."""

from collections.abc import Callable
from typing import NoReturn

from ninefold.party.party import Party
from ninefold.runtime.service import TaskService


async def run(party: Party, ready: Callable[[], None]) -> NoReturn:
    await TaskService(party, "matcher").run(ready)
