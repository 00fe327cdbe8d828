"""The lead's side of live predictions with one partner, for one of the partner's halves.

The lead learns the partner's numbers of the people whom it asks for, or that the partner withholds them. A look-up also
shows whether the partner has the person. `partner_server` is the other side.
"""

import asyncio
import copy
import itertools
import logging
import time
from abc import ABC, abstractmethod
from collections import OrderedDict, deque
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import Any, Generic, NamedTuple, NoReturn, TypeVar

import numpy as np
from google.protobuf.message import Message

from ninefold.errors import NinefoldError, ProtocolError, TemporaryError
from ninefold.jobs.live import LeadHalf
from ninefold.models.request_rows import Keys, RowAddress
from ninefold.partner_words import printable
from ninefold.psi import lookup
from ninefold.stage.channel import Channel, Peer
from ninefold.v1.psi_pb2 import Blinded
from ninefold.v1.serving_pb2 import Granted, OpenVersion, Places, VersionOpened
from ninefold_trainer.serving.sessions import ServingSession, ServingSessions

UNANSWERED_FOR = 5.0
"""After so many seconds, which no deadline reaches, a new session is opened, perhaps with another replica."""
CACHE_BYTES, _BYTES_AN_ENTRY = 128 << 20, 300
log = logging.getLogger(__name__)

Asked = TypeVar("Asked", bound=Hashable)
Replies = dict[Any, Any]
"""The partner's reply to each question that it has granted."""
Reading = Callable[[Granted], Awaitable[Sequence[Any]]]
"""Returns the replies to the granted questions of one message, in their order."""


class _Pending(NamedTuple):
    questions: list[Any]
    read: Reading
    since: float
    answer: asyncio.Future[Replies]


class PartnerClient(ABC, Generic[Asked]):
    def __init__(self, sessions: ServingSessions, partner: str, wanted: OpenVersion, reply_bytes: int) -> None:
        self.opened = asyncio.Event()
        """It is set once the partner has agreed for the first time."""
        self.refused = False
        """The partner has said that it cannot serve this version."""
        self._sessions, self._partner, self._wanted = sessions, partner, wanted
        self._session: ServingSession | None = None
        self._pending: deque[_Pending] = deque()
        self._cache: OrderedDict[Asked, tuple[float, Any]] = OrderedDict()
        self._most_cached = CACHE_BYTES // (reply_bytes + _BYTES_AN_ENTRY)
        self._cache_seconds, self.problem = 0, ""

    @property
    def in_session(self) -> bool:
        return self._session is not None

    async def run(self) -> NoReturn:
        pause = 0.1
        while True:
            session = await self._sessions.connect(self._partner)
            try:
                async with self._sessions.using(session) as channel:
                    await self._exchange(session, channel, session.peer)
            except NinefoldError as error:
                self._log_change(str(error).rstrip("."))
                pause = 0.1 if self._session else min(2 * pause, 5)
            finally:
                self._session = None
                while self._pending:
                    self._pending.popleft().answer.set_result({})
            await asyncio.sleep(pause)

    async def ask(self, questions: list[Asked]) -> tuple[Replies, asyncio.Future[Replies] | None]:
        """Returns the cached replies, and a future for the rest if the partner is asked for them."""
        now, cache = time.monotonic(), self._cache
        found = {one: cache[one][1] for one in questions if one in cache and now - cache[one][0] < self._cache_seconds}
        lacking = [one for one in questions if one not in found]
        if not lacking or (session := self._session) is None:
            return found, None
        lacking, message, read = self._message(lacking)
        self._pending.append(pending := _Pending(lacking, read, now, asyncio.Future()))
        await session.channel.send(session.peer, message)
        return found, pending.answer

    def tick(self) -> None:
        now, most = time.monotonic(), self._most_cached
        if self._session and self._pending and now - self._pending[0].since > UNANSWERED_FOR:
            self._session.end(TemporaryError(f"{self._partner} does not answer"))
        while self._cache and (
            len(self._cache) > most or now - next(iter(self._cache.values()))[0] >= self._cache_seconds
        ):
            self._cache.popitem(last=False)

    @abstractmethod
    async def _begin(self, channel: Channel, partner: Peer) -> None: ...

    @abstractmethod
    def _message(self, questions: list[Asked]) -> tuple[list[Asked], Message, Reading]:
        """Also returns the questions as the message has them."""

    async def _exchange(self, session: ServingSession, channel: Channel, partner: Peer) -> NoReturn:
        await channel.send(partner, self._wanted)
        if refusal := (await channel.receive(partner, VersionOpened)).refusal:
            self.refused = True
            raise NinefoldError(f"{self._partner} says that {printable(refusal)}")
        await self._begin(channel, partner)
        self._session = session
        self.opened.set()

        while True:
            granted = await channel.receive(partner, Granted)
            if not self._pending or len(granted.flags) != len(self._pending[0].questions):
                raise ProtocolError(f"{self._partner} answered for rows that were not asked for.")
            questions, read, since, answer = self._pending[0]
            found = dict(zip(itertools.compress(questions, granted.flags), await read(granted), strict=True))
            self._pending.popleft()
            answer.set_result(found)
            self._cache_seconds = granted.cache_seconds
            for question, reply in found.items() if granted.cache_seconds else ():
                self._cache.pop(question, None)
                self._cache[question] = since, copy.copy(reply)
            self._log_change(granted.refusal and f"{self._partner} says that {printable(granted.refusal)}")

    def _log_change(self, problem: str) -> None:
        if problem and problem != self.problem:
            log.warning('"%s" is served by this party alone: %s', self._wanted.model, problem)
        elif self.problem and not problem:
            log.info('"%s" is served with %s again', self._wanted.model, self._partner)
        self.problem = problem


class RowClient(PartnerClient[RowAddress]):
    """Asks for matched rows by their indices. A reply is the partner's numbers."""

    def __init__(self, sessions: ServingSessions, partner: str, wanted: OpenVersion, half: LeadHalf) -> None:
        super().__init__(sessions, partner, wanted, 4 * half.cut_width)
        self._half = half

    async def _begin(self, channel: Channel, partner: Peer) -> None:
        self._endpoint = await self._half.open(channel, partner)

    def _message(self, questions: list[RowAddress]) -> tuple[list[RowAddress], Message, Reading]:
        questions = list(dict.fromkeys(questions))

        async def read(granted: Granted) -> Sequence[Any]:
            addresses = list(itertools.compress(questions, granted.flags))
            return list(await self._endpoint.receive(*np.array(addresses).T)) if addresses else []

        return questions, Places(places=np.array(questions, "<i8").tobytes()), read


class LookUpClient(PartnerClient[Keys]):
    """Asks by blinded IDs. A reply is the output of `psi.lookup` for each kind of ID.

    Every row has a fresh point for every kind, so no message shows that a person lacks a kind, or is asked for twice.
    """

    def __init__(self, sessions: ServingSessions, partner: str, wanted: OpenVersion, kinds: int) -> None:
        super().__init__(sessions, partner, wanted, _BYTES_AN_ENTRY * kinds)
        self._kinds = kinds

    async def _begin(self, channel: Channel, partner: Peer) -> None:
        pass

    def _message(self, questions: list[Keys]) -> tuple[list[Keys], Message, Reading]:
        ids = [lookup.of_kind(at, key.encode()) if key else None for keys in questions for at, key in enumerate(keys)]
        question, kinds = lookup.Question(ids, padded_to=1), self._kinds

        async def read(granted: Granted) -> Sequence[Any]:
            rows = len(granted.flags.rstrip(b"\0"))
            if 0 in granted.flags[:rows]:
                raise ProtocolError(f"{self._partner} granted other look-ups than the first.")
            outputs = question.outputs(granted.points, self._partner, first=rows * kinds)
            return [outputs[start : start + kinds] for start in range(0, len(outputs), kinds)]

        return questions, Blinded(points=question.points), read
