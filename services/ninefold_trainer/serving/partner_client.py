"""The lead's side of live predictions with one partner, for one of the partner's halves.

The lead learns the activations or scores of the matched rows that it asks for, or that the partner withholds them.
`partner_server` is the other side.
"""

import asyncio
import logging
import time
from collections import OrderedDict, deque
from typing import NoReturn

import numpy as np
from numpy.typing import NDArray

from ninefold.errors import NinefoldError, ProtocolError, TemporaryError
from ninefold.jobs.live import LeadHalf
from ninefold.models.request_rows import RowAddress
from ninefold.stage.channel import Channel, Peer
from ninefold.v1.serving_pb2 import Granted, OpenVersion, Places, VersionOpened
from ninefold_trainer.serving.sessions import ServingSession, ServingSessions

UNANSWERED_FOR = 5.0
"""After so many seconds, which no deadline reaches, a new session is opened, perhaps with another replica."""
CACHE_BYTES, _BYTES_AN_ENTRY = 128 << 20, 300
log = logging.getLogger(__name__)

Contributions = dict[RowAddress, NDArray[np.float32]]


class PartnerClient:
    def __init__(self, sessions: ServingSessions, partner: str, half: LeadHalf, wanted: OpenVersion) -> None:
        self.opened = asyncio.Event()
        """It is set once the partner has agreed for the first time."""
        self._sessions, self._partner, self._half, self._wanted = sessions, partner, half, wanted
        self._session: ServingSession | None = None
        self._pending: deque[tuple[list[RowAddress], float, asyncio.Future[Contributions]]] = deque()
        self._cache: OrderedDict[RowAddress, tuple[float, NDArray[np.float32]]] = OrderedDict()
        self._cache_seconds, self._problem = 0, ""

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
                    self._pending.popleft()[2].set_result({})
            await asyncio.sleep(pause)

    async def ask(self, addresses: list[RowAddress]) -> tuple[Contributions, asyncio.Future[Contributions] | None]:
        """Returns the cached contributions, and a future for the rest if the partner is asked for them."""
        now, cache = time.monotonic(), self._cache
        found = {one: cache[one][1] for one in addresses if one in cache and now - cache[one][0] < self._cache_seconds}
        lacking = [address for address in dict.fromkeys(addresses) if address not in found]
        if not lacking or (session := self._session) is None:
            return found, None
        answer = asyncio.Future[Contributions]()
        self._pending.append((lacking, now, answer))
        await session.channel.send(session.peer, Places(places=np.array(lacking, "<i8").tobytes()))
        return found, answer

    def tick(self) -> None:
        now, most = time.monotonic(), CACHE_BYTES // (4 * self._half.cut_width + _BYTES_AN_ENTRY)
        if self._session and self._pending and now - self._pending[0][1] > UNANSWERED_FOR:
            self._session.end(TemporaryError(f"{self._partner} does not answer"))
        while self._cache and (
            len(self._cache) > most or now - next(iter(self._cache.values()))[0] >= self._cache_seconds
        ):
            self._cache.popitem(last=False)

    async def _exchange(self, session: ServingSession, channel: Channel, partner: Peer) -> NoReturn:
        await channel.send(partner, self._wanted)
        if refusal := (await channel.receive(partner, VersionOpened)).refusal:
            raise NinefoldError(f"{self._partner} says that {_printable(refusal)}")
        endpoint = await self._half.open(channel, partner)
        self._session = session
        self.opened.set()

        while True:
            granted = await channel.receive(partner, Granted)
            if not self._pending or len(granted.flags) != len(self._pending[0][0]):
                raise ProtocolError(f"{self._partner} answered for rows that were not asked for.")
            addresses = [address for address, flag in zip(self._pending[0][0], granted.flags, strict=True) if flag]
            found: Contributions = {}
            if addresses:
                found = dict(zip(addresses, await endpoint.receive(*np.array(addresses).T), strict=True))
            _, asked_at, answer = self._pending.popleft()
            answer.set_result(found)
            self._cache_seconds = granted.cache_seconds
            for address, values in found.items() if granted.cache_seconds else ():
                self._cache.pop(address, None)
                self._cache[address] = asked_at, values.copy()
            self._log_change(granted.refusal and f"{self._partner} says that {_printable(granted.refusal)}")

    def _log_change(self, problem: str) -> None:
        if problem and problem != self._problem:
            log.warning('"%s" is served by this party alone: %s', self._wanted.model, problem)
        elif self._problem and not problem:
            log.info('"%s" is served with %s again', self._wanted.model, self._partner)
        self._problem = problem


def _printable(words: str) -> str:
    return "".join(letter for letter in words[:400] if letter.isprintable())
