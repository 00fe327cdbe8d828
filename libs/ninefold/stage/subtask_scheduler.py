"""Sees lists of subtasks through: those that a party does alone, and those that all parties do together.

For one of the latter, each party needs a worker at the same time. The lead numbers each try, and every party gives
out its workers in the order of those numbers. The lowest try thus always gets a worker everywhere, however few there
are, and no circle of waiting workers can form.
"""

import asyncio
import itertools
from collections.abc import Callable, Sequence
from typing import Any, Generic

import numpy as np

from ninefold.errors import ProtocolError, TemporaryError
from ninefold.stage.channel import Peer
from ninefold.stage.context import StageContext
from ninefold.stage.orders import Progress
from ninefold.stage.subtasks import R, Subtask
from ninefold.tasks import race, stop, together
from ninefold.v1.crew_pb2 import ChoreNote, ChoresDone

MOST_TRIES = 5
"""After this many tries of one subtask, the whole attempt counts as interrupted."""


class SubtaskScheduler:
    def __init__(self, context: StageContext) -> None:
        self._context = context
        self._line = 0

    async def alone(self, subtasks: Sequence[Subtask[R]], progress: Progress = lambda share: None) -> list[R]:
        """Returns each subtask's result. Of several errors, that of the earliest subtask is raised."""
        batch = _SubtaskList(self._context, subtasks, progress)

        async def see_through(number: int) -> None:
            for tries in itertools.count(1):
                try:
                    await batch.do(number, None)
                    return
                except TemporaryError as error:
                    self._give_up_or_log(error, tries)

        tasks = [asyncio.create_task(see_through(number)) for number in np.flatnonzero(~batch.done).tolist()]
        try:
            for task in tasks:
                await task
        finally:
            await stop(*tasks)
        return batch.results()

    async def together(self, subtasks: Sequence[Subtask[R]], progress: Progress = lambda share: None) -> list[R]:
        """Every party calls this with its own sides of the same subtasks."""
        batch = _SubtaskList(self._context, subtasks, progress)
        await (self._lead(batch) if self._context.leads else self._follow(batch))
        return batch.results()

    async def _lead(self, batch: "_SubtaskList[Any]") -> None:
        channel, partners, done = self._context.channel, self._context.partners, batch.done.copy()
        for partner in partners:
            flags = np.frombuffer((await channel.receive(partner, ChoresDone)).flags, np.uint8)
            done &= np.unpackbits(flags, count=len(done)).view(np.bool_)
        answers: dict[tuple[Peer, int], asyncio.Future[int]] = {}
        in_turn = asyncio.Lock()

        async def tell(note: ChoreNote) -> None:
            for partner in partners:
                await channel.send(partner, note)

        async def listen(partner: Peer) -> None:
            while (note := await channel.receive(partner, ChoreNote)).kind != ChoreNote.OVER:
                if (answer := answers.pop((partner, note.line), None)) and not answer.done():
                    answer.set_result(note.kind)

        async def hear(partner: Peer, answer: asyncio.Future[int]) -> None:
            if await answer != ChoreNote.DONE:
                raise TemporaryError(f"{partner.party} lost its side of it")

        async def see_through(number: int) -> None:
            for tries in itertools.count(1):
                async with in_turn:
                    line = self._line = self._line + 1
                    awaited = {partner: asyncio.Future[int]() for partner in partners}
                    answers.update({(partner, line): answer for partner, answer in awaited.items()})
                    await tell(ChoreNote(kind=ChoreNote.BEGIN, line=line, chore=number))
                try:
                    await together(batch.do(number, line), *itertools.starmap(hear, awaited.items()))
                    return
                except TemporaryError as error:
                    await tell(ChoreNote(kind=ChoreNote.DROP, line=line))
                    self._give_up_or_log(error, tries)

        async def see_all_through() -> None:
            await together(*map(see_through, np.flatnonzero(~done).tolist()))
            await tell(ChoreNote(kind=ChoreNote.OVER))

        await together(see_all_through(), *map(listen, partners))

    async def _follow(self, batch: "_SubtaskList[Any]") -> None:
        channel, lead = self._context.channel, self._context.lead
        await channel.send(lead, ChoresDone(flags=np.packbits(batch.done).tobytes()))
        tries: dict[int, asyncio.Task[None]] = {}
        failure = asyncio.Future[Exception]()

        async def attempt(number: int, line: int) -> None:
            try:
                await batch.do(number, line)
                await channel.send(lead, ChoreNote(kind=ChoreNote.DONE, line=line))
            except TemporaryError as error:
                self._give_up_or_log(error, 1)
                await channel.send(lead, ChoreNote(kind=ChoreNote.LOST, line=line))
            except Exception as error:
                if not failure.done():
                    failure.set_result(error)

        async def listen() -> None:
            while (note := await channel.receive(lead, ChoreNote)).kind != ChoreNote.OVER:
                new = note.line > self._line and len(tries) < MOST_TRIES * len(batch.done)
                if note.kind == ChoreNote.BEGIN and new and note.chore < len(batch.done):
                    self._line = note.line
                    tries[note.line] = asyncio.create_task(attempt(note.chore, note.line))
                elif note.kind == ChoreNote.DROP and note.line in tries:
                    tries[note.line].cancel()
                else:
                    raise ProtocolError(f"{lead.party} asked for a task that is not due.")

        async def fail() -> None:
            raise await failure

        try:
            await race(listen(), fail())
        finally:
            await stop(*tries.values())
        if not batch.done.all():
            raise ProtocolError(f"{lead.party} left some of the tasks out.")
        await channel.send(lead, ChoreNote(kind=ChoreNote.OVER))

    def _give_up_or_log(self, error: TemporaryError, tries: int) -> None:
        if tries >= MOST_TRIES:
            raise error
        self._context.log(f"A task starts again: {str(error).rstrip('.')}.")


class _SubtaskList(Generic[R]):
    def __init__(self, context: StageContext, subtasks: Sequence[Subtask[R]], progress: Progress) -> None:
        self._context = context
        self._subtasks = subtasks
        self._progress = progress
        self._results = [subtask.completed(context.storage) for subtask in subtasks]
        self.done = np.array([result is not None for result in self._results], np.bool_)
        self._shares = self.done.astype(float)

    async def do(self, number: int, line: int | None) -> None:
        repeated = bool(self.done[number])
        await self._context.helpers.do(self._subtasks[number].order(line, repeated=repeated), self._advance(number))
        self._results[number] = self._subtasks[number].completed(self._context.storage)
        if self._results[number] is None:
            raise TemporaryError("its files are not in this party's storage, which all matchers must share")
        self.done[number] = True
        self._advance(number)(1)

    def results(self) -> list[R]:
        self._progress(1)
        return [result for result in self._results if result is not None]

    def _advance(self, number: int) -> Callable[[float], None]:
        def advance(share: float) -> None:
            self._shares[number] = max(self._shares[number], share)
            self._progress(float(self._shares.mean()))

        return advance
