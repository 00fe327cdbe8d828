"""A model that this party leads, as one replica serves it: the version in use, and the change to another."""

import asyncio
import contextlib
import logging
import time
from typing import Any, NamedTuple, NoReturn

import numpy as np

from ninefold.errors import InputError, NinefoldError
from ninefold.jobs.live import LeadHalf
from ninefold.jobs.predictors import predictor_of
from ninefold.models.file import Model
from ninefold.models.lookup import Lookup
from ninefold.models.predictor import Answer
from ninefold.models.registry import Version, model_key
from ninefold.models.request_rows import RequestOptions
from ninefold.party.party import Party
from ninefold.tables.decision_log.entries import Decision, Tickets
from ninefold.tasks import Alarm, keep_trying
from ninefold.v1.serving_pb2 import OpenVersion
from ninefold_trainer.serving.model_cache import ModelCache
from ninefold_trainer.serving.partner_client import UNANSWERED_FOR, PartnerClient
from ninefold_trainer.serving.sessions import ServingSessions

POLL_EVERY, LOAD_AGAIN_AFTER = 0.2, 5.0
PARTNERS_LOAD_WITHIN = 10.0
"""A new version waits so many seconds for a connected partner to load its half, and is then used regardless."""
log = logging.getLogger(__name__)


class Answers(NamedTuple):
    rows: list[Answer]
    decisions: list[Decision | None]
    """What the decision log should hold for each row. It is empty unless decisions were asked for."""


class ServedVersion:
    """A loaded version, with a client for each partner's matching half. So halves of two versions never combine."""

    def __init__(
        self, name: str, version: Version, half: LeadHalf, sessions: ServingSessions, tickets: Tickets
    ) -> None:
        self.version, self.half, self._tickets = version, half, tickets
        self.wanted = wanted = OpenVersion(
            model=name, key=version.partners_key, origin=half.origin, tables=[one.name for one in version.served]
        )
        partners = version.parties[1:] if version.served and half.is_joint else []
        self.clients = {partner: PartnerClient(sessions, partner, half, wanted) for partner in partners}

    def can_share_sessions(self, other: "ServedVersion") -> bool:
        """Says whether both versions would ask the same partners for the same half and rows."""
        return self.wanted == other.wanted and self.clients.keys() == other.clients.keys()

    async def answer(self, rows: list[dict[str, Any]], deadline: float, options: RequestOptions) -> Answers:
        """Raises InputError for a row that cannot be read, before any partner is asked."""
        request = self.half.read(rows, options)
        asked = [
            await client.ask(list(addresses.values()))
            for client, addresses in zip(self.clients.values(), request.partner_rows, strict=False)
        ]
        await asyncio.sleep(0)  # so that the partners work meanwhile
        encoded = self.half.encode_matched(request)
        if awaited := [answer for _, answer in asked if answer]:
            await asyncio.wait(awaited, timeout=max(deadline - time.monotonic(), 0))
        found = [cached | (answer.result() if answer and answer.done() else {}) for cached, answer in asked]
        pairs = list(zip(request.partner_rows, found, strict=False))
        joint = [row for row in request.matched if all(addresses[row] in own for addresses, own in pairs)]
        received = [np.stack([own[addresses[row]] for row in joint]) for addresses, own in pairs] if joint else []
        answers = self.half.answer(request, encoded, joint, received)
        return Answers(answers, self.half.scorer.decisions(request, answers, self._tickets))

    def log_entry(self, decisions: list[Decision | None]) -> bytes:
        return self.half.scorer.log_entry(decisions, self.version.version)


class ServedModel:
    def __init__(self, party: Party, name: str, cache: ModelCache, sessions: ServingSessions) -> None:
        self._party, self._name, self._cache, self._sessions = party, name, cache, sessions
        self._served: ServedVersion | None = None
        self._error: NinefoldError | None = None
        self._running: dict[ServedVersion, list[asyncio.Task[NoReturn]]] = {}
        self._polls, self._polled, self._alarm = 0, asyncio.Condition(), Alarm()
        self._failed: tuple[object, float] = None, 0
        self._used, self._unloads = False, 0

    async def in_use(self) -> ServedVersion:
        """Returns the version to answer with. It waits only while no version has been loaded."""
        self._used = True
        if self._served is None:
            await self.settle(polls=1 if self._error is None else 2)
        if self._served is None:
            raise self._error.with_traceback(None) if self._error else NinefoldError("The model is not loaded.")
        return self._served

    async def settle(self, polls: int = 2) -> None:
        """Returns after a poll of the registry that began after this call."""
        wanted = self._polls + polls
        async with self._polled:
            while self._polls < wanted:
                self._alarm.ring()
                await self._polled.wait()

    def tick(self) -> None:
        for served in self._running:
            for client in served.clients.values():
                client.tick()

    async def run(self) -> NoReturn:
        async with asyncio.TaskGroup() as self._tasks:
            while True:
                await keep_trying("read the model registry", self._poll)
                async with self._polled:
                    self._polls += 1
                    self._polled.notify_all()
                await self._alarm.sleep(POLL_EVERY)

    def unload(self) -> None:
        self._unloads += 1
        self._use(None)

    async def _poll(self) -> None:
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
            await self._cache.note_use(key, wanted)

    async def _change_to(self, version: Version) -> None:
        """The version in use goes on answering until all halves of this one are loaded."""
        unloads, links = self._unloads, await self._party.links.all()
        half_before = self._served.half if self._served else None

        def build(model: Model, tables: list[Lookup]) -> LeadHalf:
            return LeadHalf(version.half.features, predictor_of(model), tables, len(version.served), half_before)

        try:
            half = await self._cache.load(build, version, version.kept)
        except NinefoldError as error:
            if self._failed[0] != version:
                log.warning('Version %d of "%s" cannot be served: %s', version.version, self._name, error)
            self._error, self._failed = NinefoldError(str(error)), (version, time.monotonic() + LOAD_AGAIN_AFTER)
            return
        served = ServedVersion(self._name, version, half, self._sessions, Tickets(self._party.home.secret, self._name))
        if (before := self._served) and served.can_share_sessions(before):
            # A new session would tell partners that a version has passed the gate, which follows from labels.
            served.clients, self._running[served], self._running[before] = before.clients, self._running[before], []
        else:
            self._running[served] = [self._tasks.create_task(client.run()) for client in served.clients.values()]
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(PARTNERS_LOAD_WITHIN):
                for partner, client in served.clients.items():
                    if partner in links and links[partner].connected:
                        await client.opened.wait()
        if unloads != self._unloads:  # someone was forgotten meanwhile
            self._close_sessions(served)
            await self._change_to(version)
            return
        self._use(served)
        log.info('Serving version %d of "%s"', version.version, self._name)

    def _use(self, served: ServedVersion | None) -> None:
        """Requests that are under way end with the version that they began with."""
        before, self._served, self._error = self._served, served, None
        if before:
            asyncio.get_running_loop().call_later(UNANSWERED_FOR, self._close_sessions, before)

    def _close_sessions(self, served: ServedVersion) -> None:
        for task in self._running.pop(served):
            task.cancel()
