"""Runs one task: job code in a thread of its own, while this thread carries its messages and its heartbeat."""

import asyncio
import concurrent.futures
import contextlib
import importlib
import logging
import threading
import traceback
from collections import deque
from pathlib import Path
from types import ModuleType

from ninefold.errors import InputError, NinefoldError, TemporaryError, Unavailable
from ninefold.party.home import Home
from ninefold.party.party import Party, join
from ninefold.party.topics import inbox_partition
from ninefold.tasks import keep_trying, race, stop
from ninefold.work.channel import Channel, Peer, Pipe
from ninefold.work.checkpoints import Checkpoints
from ninefold.work.folders import JobFolders
from ninefold.work.freshness import run_on_same_data
from ninefold.work.launcher import Assignment
from ninefold.work.outcome import Outcome
from ninefold.work.pipe import BusPipe
from ninefold.work.step import StageFunction, Step
from ninefold.work.task import CHECK, Failure, Task

REPORT_EVERY = 0.25


async def work(home: Home, assignment: Assignment) -> None:
    logging.basicConfig(format=f"%(asctime)s {home.settings.name} %(levelname)s Task {assignment.task}: %(message)s")
    async with join(home) as party:
        task = await keep_trying("read the task", lambda: party.tasks.get(assignment.task))
        if task is not None and task.worker == assignment.worker:
            await _Worker(party, task, assignment).run()


class _Worker:
    def __init__(self, party: Party, task: Task, assignment: Assignment) -> None:
        self._party = party
        self._task = task
        """Our own copy, which `_report` writes over the store's."""
        self._assignment = assignment
        self._lines: deque[str] = deque()
        leads = party.name == task.terms.lead
        self._lead = None if leads else Peer(task.terms.lead)
        self._peers = [Peer(name) for name in (task.terms.partners if leads else [task.terms.lead])]

    async def run(self) -> None:
        """Reports until it has reported the task's end, or the task is no longer its own."""
        task, performing = self._task, asyncio.create_task(self._perform())
        try:
            while await keep_trying("write a heartbeat", self._report) and not task.ended:
                if (await asyncio.wait([performing], timeout=REPORT_EVERY))[0]:
                    ending = performing.result()
                    task.outcome, task.failure = (ending, None) if isinstance(ending, Outcome) else (None, ending)
        finally:
            await stop(performing)
        with contextlib.suppress(Unavailable):
            await (await self._party.nudge(task.job))

    async def _perform(self) -> Outcome | Failure:
        task, party = self._task, self._party
        pipe = BusPipe(party, task.job, task.attempt, max(task.stage, 0), self._peers)
        try:
            if not self._peers or task.stage == CHECK:
                return await self._compute(pipe)
            async with party.bus.tail(party.topics.inbox, inbox_partition(task.job, 0)) as inbox:
                return await race(self._compute(pipe), pipe.run(inbox))
        except Exception as error:
            return _failure(error)

    async def _compute(self, pipe: BusPipe) -> Outcome:
        step = self._step(Channel(_FromThread(pipe, asyncio.get_running_loop())))
        result: concurrent.futures.Future[Outcome] = concurrent.futures.Future()
        result.set_running_or_notify_cancel()

        async def stage() -> None:
            try:
                function: StageFunction = getattr(_load(self._assignment.module), step.stage.name)
                result.set_result(await run_on_same_data(function, step, self._task))
            except Exception as error:
                result.set_exception(error)
            except asyncio.CancelledError:
                pass  # the worker is leaving, and has taken the pipe away

        threading.Thread(target=lambda: asyncio.run(stage()), name="job", daemon=True).start()
        outcome = await asyncio.wrap_future(result)
        await pipe.flush()
        return outcome

    def _step(self, channel: Channel) -> Step:
        task, party, stage = self._task, self._party, self._task.planned()
        folders = JobFolders(task.job, task.attempt)
        checkpoints = Checkpoints(
            party.storage,
            folders.checkpoints(stage.name),
            task.attempt,
            channel,
            lead=self._lead,
            partners=[] if self._lead else self._peers,
            interval=party.settings.jobs.checkpoint_seconds,
            on_commit=lambda step: setattr(task, "checkpoint", step),
        )
        return Step(
            party=party.name,
            terms=task.terms,
            stage=stage,
            source=task.source,
            earlier=task.earlier,
            stored_model=task.stored_model,
            threads=party.settings.jobs.threads,
            channel=channel,
            storage=party.storage,
            folders=folders,
            checkpoints=checkpoints,
            progress=lambda share: setattr(task, "progress", min(max(float(share), 0.0), 1.0)),
            log=self._lines.append,
        )

    async def _report(self) -> bool:
        """Writes what this worker has to say. False if the task is no longer its own."""
        task = self._task
        if lines := list(self._lines):
            await self._party.note(task.job, task.planned().service, *lines)
            for _ in lines:
                self._lines.popleft()
        task.beat += 1
        stored = await self._party.tasks.update(
            task.key, lambda row: task if row and row.worker == task.worker and not row.ended else row
        )
        return stored is not None and stored.worker == task.worker


class _FromThread:
    """The pipe, as job code may use it from its own thread."""

    def __init__(self, pipe: Pipe, loop: asyncio.AbstractEventLoop) -> None:
        self._pipe = pipe
        self._loop = loop

    async def send(self, peer: Peer, payload: bytes) -> None:
        await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._pipe.send(peer, payload), self._loop))

    async def receive(self, peer: Peer) -> bytes:
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(self._pipe.receive(peer), self._loop))


def _load(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except OSError as error:  # as torch raises for a shared library that it lacks
        raise ImportError(str(error)) from None


def _failure(error: BaseException) -> Failure:
    if isinstance(error, BaseExceptionGroup):
        return _failure(error.exceptions[0])
    if isinstance(error, TemporaryError):
        return Failure(kind="temporary", message=str(error), public=error.public)
    if isinstance(error, NinefoldError):
        kind = "input" if isinstance(error, InputError) else "permanent"
        return Failure.model_validate({"kind": kind, "message": str(error), "public": error.public})
    if isinstance(error, OSError) and error.strerror:
        message = f"{error.filename or 'A file'} cannot be used: {error.strerror}."
    elif isinstance(error, ImportError):
        message = f"This installation is incomplete: {error}."
    else:
        # An unexpected error's own text may quote a row, so only its type and its place are told.
        frames = traceback.extract_tb(error.__traceback__)[-4:]
        place = " < ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in reversed(frames))
        message = f"Ninefold met an unexpected {type(error).__name__} at {place}."
    return Failure(kind="permanent", message=message, public=NinefoldError.public)
