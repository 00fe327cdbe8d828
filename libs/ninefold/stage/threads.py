"""Job code has a thread and an event loop to itself, so that the worker's own loop is always free to carry messages."""

import asyncio
import concurrent.futures
import contextlib
import threading
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


async def in_thread(function: Callable[[], Awaitable[T]]) -> T:
    """Cancelling this cancels the function at its next await, and does not wait for that."""
    result: concurrent.futures.Future[T] = concurrent.futures.Future()
    result.set_running_or_notify_cancel()

    async def run() -> None:
        try:
            result.set_result(await function())
        except Exception as error:
            result.set_exception(error)

    loop = asyncio.new_event_loop()
    task = loop.create_task(run())

    def spin() -> None:
        with contextlib.closing(loop), contextlib.suppress(asyncio.CancelledError):
            loop.run_until_complete(task)

    threading.Thread(target=spin, name="job", daemon=True).start()
    try:
        return await asyncio.wrap_future(result)
    finally:
        with contextlib.suppress(RuntimeError):  # it has ended
            loop.call_soon_threadsafe(task.cancel)


async def on_loop(loop: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, T]) -> T:
    """Lets job code run something on the worker's loop. Calls start there in the order in which they were made."""
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, loop))
