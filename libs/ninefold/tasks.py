"""Owning asyncio tasks: whoever starts one notices its end."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, NoReturn, TypeVar

from ninefold.errors import Unavailable

T = TypeVar("T")
log = logging.getLogger(__name__)


async def race(*coroutines: Coroutine[Any, Any, T]) -> T:
    """Runs them together until one ends, stops the others and waits for them, and ends as that one did."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        await stop(*tasks)
    return next(task for task in tasks if task in done).result()


async def stop(*tasks: asyncio.Task[Any]) -> None:
    """Cancels tasks and waits for their clean-up, even if the caller is cancelled meanwhile."""
    for task in tasks:
        task.cancel()
    ended = asyncio.gather(*tasks, return_exceptions=True)
    try:
        await asyncio.shield(ended)
    except asyncio.CancelledError:
        await ended
        raise


async def keep_trying(what: str, action: Callable[[], Awaitable[T]]) -> T:
    """Calls `action` again for as long as it fails because the bus or the store is away."""
    complained = False
    while True:
        try:
            return await action()
        except Unavailable as error:
            log.log(
                logging.DEBUG if complained else logging.WARNING, "Cannot %s, and will go on trying: %s", what, error
            )
            complained = True
            await asyncio.sleep(0.5)


async def every(seconds: float, what: str, action: Callable[[], Awaitable[object]]) -> NoReturn:
    while True:
        await keep_trying(what, action)
        await asyncio.sleep(seconds)


class Alarm:
    """Wakes one sleeper, early if need be. A ring while it is awake shortens its next sleep to nothing."""

    def __init__(self) -> None:
        self._rung = asyncio.Event()

    def ring(self) -> None:
        self._rung.set()

    async def sleep(self, seconds: float | None = None) -> None:
        if not self._rung.is_set():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(None if seconds is None else max(seconds, 0.001)):
                    await self._rung.wait()
        self._rung.clear()
