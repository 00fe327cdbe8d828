"""A model that this party leads, as one replica serves it: the version in use, and the change to another."""

import asyncio
import contextlib
import logging
import time
from functools import partial
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ninefold.errors import InputError, NinefoldError
from ninefold.jobs.live import LeadHalf
from ninefold.models.registry import Version, model_key
from ninefold.models.request_rows import RequestOptions
from ninefold.party.party import Party
from ninefold.tables.decision_log.entries import Decision, LogEntry, Tickets, packed
from ninefold.tasks import Alarm, keep_trying
from ninefold.v1.serving_pb2 import OpenVersion
from ninefold_trainer.serving.model_cache import ModelCache
from ninefold_trainer.serving.partner_client import UNANSWERED_FOR, Found, PartnerClient
from ninefold_trainer.serving.sessions import ServingSessions

LOOK_EVERY, LOAD_AGAIN_AFTER = 0.2, 5.0
PARTNERS_LOAD_WITHIN = 10.0
"""A version waits so long for a partner that is connected, before it is used without it."""
log = logging.getLogger(__name__)


class Answers(NamedTuple):
    rows: list[dict[str, Any]]
    decisions: list[Decision | None]
    """If they were asked for. A row that allows no action has none."""


class ServedVersion:
    """A version, with a conversation to each partner about the half that goes with it. So no others ever combine."""

    def __init__(self, name: str, version: Version, half: LeadHalf, lines: ServingSessions, tickets: Tickets) -> None:
        self.version, self.half, self._tickets = version, half, tickets
        self.wanted = wanted = OpenVersion(
            model=name, key=version.partners_key, origin=half.origin, tables=[one.name for one in version.served]
        )
        self.partners = {
            one: PartnerClient(lines, one, half, wanted)
            for one in version.parties[1:]
            if version.served and half.is_joint
        }

    def converses_as(self, other: "ServedVersion") -> bool:
        """Whether both would ask the same partners for the same half and rows."""
        return self.wanted == other.wanted and self.partners.keys() == other.partners.keys()

    async def answer(self, rows: list[dict[str, Any]], deadline: float, wish: RequestOptions) -> Answers:
        """Raises InputError for a row that cannot be read, before any partner is asked."""
        batch = self.half.read(rows, wish)
        asked = [
            await one.ask(list(own.values())) for one, own in zip(self.partners.values(), batch.places, strict=False)
        ]
        await asyncio.sleep(0)  # so that the partners work meanwhile
        records = self.half.encode_matched(batch)
        if awaited := [answer for _, answer in asked if answer]:
            await asyncio.wait(awaited, timeout=max(deadline - time.monotonic(), 0))
        found: list[Found] = [own | (answer.result() if answer and answer.done() else {}) for own, answer in asked]
        pairs = list(zip(batch.places, found, strict=False))
        joint = [row for row in batch.matched if all(places[row] in own for places, own in pairs)]
        received = [np.stack([own[places[row]] for row in joint]) for places, own in pairs] if joint else []
        answers = self.half.answer(batch, records, joint, received)
        if not (wish.decide and self.half.decider and batch.situations):
            return Answers(answers, [])
        decisions: list[Decision | None] = []
        for row, context in zip(answers, self.half.decider.contexts(batch.situations, batch.features), strict=True):
            row["decision"] = None if row["action"] is None else self._tickets.new()
            told = (row[key] for key in Decision._fields[: -len(context)])
            decisions.append(row["decision"] and Decision(*told, *context))
        return Answers(answers, decisions)

    def entry(self, decisions: list[Decision | None]) -> bytes:
        """For the log. Empty if nothing was decided."""
        if not (self.half.decider and (made := [tuple(one) for one in decisions if one])):
            return b""
        return packed(
            LogEntry(time=time.time(), version=self.version.version, about=self.half.decider.about, decisions=made)
        )


class ServedModel:
    def __init__(self, party: Party, name: str, shelf: ModelCache, lines: ServingSessions) -> None:
        self._party, self._name, self._shelf, self._lines = party, name, shelf, lines
        self._served: ServedVersion | None = None
        self._error: NinefoldError | None = None
        self._running: dict[ServedVersion, list[asyncio.Task[NoReturn]]] = {}
        self._looks, self._looked, self._alarm = 0, asyncio.Condition(), Alarm()
        self._failed: tuple[object, float] = None, 0
        self._used, self._unloads = False, 0

    async def in_use(self) -> ServedVersion:
        """Waits only while no version has been loaded."""
        self._used = True
        if self._served is None:
            await self.settle(looks=1 if self._error is None else 2)
        if self._served is None:
            raise self._error.with_traceback(None) if self._error else NinefoldError("The model is not loaded.")
        return self._served

    async def settle(self, looks: int = 2) -> None:
        """Returns after a look at the register that began after this call."""
        wanted = self._looks + looks
        async with self._looked:
            while self._looks < wanted:
                self._alarm.ring()
                await self._looked.wait()

    def tick(self) -> None:
        for served in self._running:
            for asking in served.partners.values():
                asking.tick()

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as self._tasks:
            while True:
                await keep_trying("look at the models", self._look)
                async with self._looked:
                    self._looks += 1
                    self._looked.notify_all()
                await self._alarm.sleep(LOOK_EVERY)

    def unload(self) -> None:
        self._unloads += 1
        self._use(None)

    async def _look(self) -> None:
        key = model_key(self._party.name, self._name)
        model = await self._party.models.get(key)
        wanted, served = model.in_use if model else None, self._served
        if served and served.version.key not in (one.key for one in (model.versions if model else ())):
            self._use(None)
        if wanted is None:
            self._error = InputError(f'No version of "{self._name}" is in use. Train it again, or promote one.')
        elif self._served is None or self._served.version != wanted:
            if self._failed[0] != wanted or time.monotonic() > self._failed[1]:
                await self._change_to(wanted)
        elif self._used:
            self._used = False
            await self._shelf.note_use(key, wanted)

    async def _change_to(self, version: Version) -> None:
        """The version in use goes on answering until all halves of this one are loaded."""
        unloads, links = self._unloads, await self._party.links.all()
        half_before = self._served.half if self._served else None
        try:
            kind = partial(LeadHalf, version.half.features, served=len(version.served), before=half_before)
            half = await self._shelf.load(kind, version, version.kept)
        except NinefoldError as error:
            if self._failed[0] != version:
                log.warning('Version %d of "%s" cannot be served: %s', version.version, self._name, error)
            self._error, self._failed = NinefoldError(str(error)), (version, time.monotonic() + LOAD_AGAIN_AFTER)
            return
        served = ServedVersion(self._name, version, half, self._lines, Tickets(self._party.home.secret, self._name))
        if (before := self._served) and served.converses_as(before):
            # A new conversation would tell partners that a version has passed the gate, which follows from labels.
            served.partners, self._running[served], self._running[before] = before.partners, self._running[before], []
        else:
            self._running[served] = [self._tasks.create_task(asking.run()) for asking in served.partners.values()]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(PARTNERS_LOAD_WITHIN):
                for partner, asking in served.partners.items():
                    if partner in links and links[partner].connected:
                        await asking.opened.wait()
        if unloads != self._unloads:  # someone was forgotten meanwhile
            self._hang_up(served)
            await self._change_to(version)
            return
        self._use(served)
        log.info('Serving version %d of "%s"', version.version, self._name)

    def _use(self, served: ServedVersion | None) -> None:
        """Requests that are under way end with the version that they began with."""
        before, self._served, self._error = self._served, served, None
        if before:
            asyncio.get_running_loop().call_later(UNANSWERED_FOR, self._hang_up, before)

    def _hang_up(self, served: ServedVersion) -> None:
        for task in self._running.pop(served):
            task.cancel()
