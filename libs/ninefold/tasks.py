"""Owning asyncio tasks: whoever starts one notices its end."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from typing import Any, NoReturn, TypeVar

from ninefold.errors import Unavailable

CANCEL_AGAIN_AFTER = 3.0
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


async def together(*coroutines: Coroutine[Any, Any, T]) -> list[T]:
    """Runs them all to their ends. The first failure stops the others, and is raised as it is."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        return await asyncio.gather(*tasks)
    finally:
        await stop(*tasks)


async def stop(*tasks: asyncio.Task[Any]) -> None:
    """Cancels tasks and waits for their clean-up, even if the caller is cancelled meanwhile.

    A client library may turn a cancellation into an error of its own, which the task then survives like any other.
    So one that is still running after a while is cancelled again.
    """
    interruption = None
    while running := [task for task in tasks if not task.done()]:
        for task in running:
            task.cancel()
        again_at = time.monotonic() + CANCEL_AGAIN_AFTER
        while time.monotonic() < again_at and not all(task.done() for task in running):
            try:
                await asyncio.wait(running, timeout=again_at - time.monotonic())
            except asyncio.CancelledError as error:
                interruption = error
    for task in tasks:
        if not task.cancelled():
            task.exception()  # marks it as seen, or asyncio would log it
    if interruption is not None:
        raise interruption


def honour_cancellation() -> None:
    """For code that has caught an error and means to go on: the error may have taken a cancellation's place."""
    if (task := asyncio.current_task()) is not None and task.cancelling():
        raise asyncio.CancelledError


async def keep_trying(what: str, action: Callable[[], Awaitable[T]]) -> T:
    """Calls `action` again for as long as it fails because the bus or the store is away."""
    complained = False
    while True:
        try:
            return await action()
        except Unavailable as error:
            honour_cancellation()
            log.log(
                logging.DEBUG if complained else logging.WARNING, "Cannot %s, and will go on trying: %s", what, error
            )
            complained = True
            await asyncio.sleep(0.5)


@contextlib.contextmanager
def contained(what: str) -> Iterator[None]:
    """Logs an unexpected error and goes on, so that one job or message cannot take down the service of all."""
    try:
        yield
    except Unavailable:
        raise
    except Exception:
        log.exception("Could not %s", what)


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
