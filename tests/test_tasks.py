import asyncio
import contextlib

import pytest

from ninefold import tasks
from ninefold.errors import Unavailable


async def forever():
    await asyncio.Event().wait()


async def test_a_race_ends_as_its_first_runner_and_waits_for_the_clean_up_of_the_rest():
    cleaned = []

    async def loser():
        try:
            await forever()
        finally:
            await asyncio.sleep(0.01)
            cleaned.append(True)

    async def winner():
        await asyncio.sleep(0)
        raise KeyError

    with pytest.raises(KeyError):
        await tasks.race(loser(), winner())
    assert cleaned


async def test_a_task_that_swallows_its_cancellation_is_cancelled_again(monkeypatch):
    monkeypatch.setattr(tasks, "CANCEL_AGAIN_AFTER", 0.01)

    async def stubborn():
        with contextlib.suppress(asyncio.CancelledError):
            await forever()
        await forever()

    task = asyncio.create_task(stubborn())
    await asyncio.sleep(0)
    await tasks.stop(task)
    assert task.cancelled()


async def test_whoever_is_cancelled_while_stopping_a_task_still_waits_for_it():
    release = asyncio.Event()

    async def slow_to_end():
        try:
            await forever()
        finally:
            await release.wait()

    task = asyncio.create_task(slow_to_end())
    stopping = asyncio.create_task(tasks.stop(task))
    await asyncio.sleep(0.01)
    stopping.cancel()
    await asyncio.sleep(0.01)
    assert not stopping.done()
    release.set()
    await asyncio.wait([stopping])
    assert stopping.cancelled()
    assert task.done()


async def test_an_outage_that_hides_a_cancellation_is_not_tried_again():
    calls = []

    async def client():
        calls.append(True)
        try:
            await forever()
        except asyncio.CancelledError:
            raise Unavailable("timed out") from None

    task = asyncio.create_task(tasks.keep_trying("ask", client))
    await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
    assert len(calls) == 1
