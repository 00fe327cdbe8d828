"""The matcher service. Its workers run the functions in `stages`, which this process never imports."""

from collections.abc import Callable
from typing import NoReturn

from ninefold.party.party import Party
from ninefold.work.service import TaskService

_KEEP_MEMORY = {
    "ARROW_DEFAULT_MEMORY_POOL": "system",
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}
"""One chore then gets the memory of the last. Fresh pages from the kernel took a tenth of a match's time."""


async def run(party: Party, ready: Callable[[], None]) -> NoReturn:
    await TaskService(party, "matcher", "ninefold_matcher.stages", _KEEP_MEMORY).run(ready)
