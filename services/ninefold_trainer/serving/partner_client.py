"""The lead's side of live predictions with one partner, for one of its halves. `helping` is the partner's.

The lead learns the activations or scores of the matched rows that it asks for, or that the partner withholds them.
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
from ninefold.stage.channel import Channel, Peer
from ninefold.v1.serving_pb2 import Granted, OpenVersion, Places, VersionOpened
from ninefold_trainer.serving.sessions import ServingSession, ServingSessions

UNANSWERED_FOR = 5.0
"""Longer than any deadline. The conversation then begins again, perhaps with another replica."""
CACHE_BYTES, _BYTES_AN_ENTRY = 128 << 20, 300
log = logging.getLogger(__name__)

Place = tuple[int, int]
Found = dict[Place, NDArray[np.float32]]


class PartnerClient:
    def __init__(self, lines: ServingSessions, partner: str, half: LeadHalf, wanted: OpenVersion) -> None:
        self.opened = asyncio.Event()
        """Set once the partner has agreed for the first time."""
        self._lines, self._partner, self._half, self._wanted = lines, partner, half, wanted
        self._line: ServingSession | None = None
        self._asked: deque[tuple[list[Place], float, asyncio.Future[Found]]] = deque()
        self._cache: OrderedDict[Place, tuple[float, NDArray[np.float32]]] = OrderedDict()
        self._cache_seconds, self._problem = 0, ""

    async def run(self) -> NoReturn:
        pause = 0.1
        while True:
            line = await self._lines.dial(self._partner)
            try:
                async with self._lines.using(line) as channel:
                    await self._converse(line, channel, line.peer)
            except NinefoldError as error:
                self._note(str(error).rstrip("."))
                pause = 0.1 if self._line else min(2 * pause, 5)
            finally:
                self._line = None
                while self._asked:
                    self._asked.popleft()[2].set_result({})
            await asyncio.sleep(pause)

    async def ask(self, places: list[Place]) -> tuple[Found, asyncio.Future[Found] | None]:
        """What the cache has, and the partner's answer for the rest, if it can be asked."""
        now, cache = time.monotonic(), self._cache
        found = {one: cache[one][1] for one in places if one in cache and now - cache[one][0] < self._cache_seconds}
        lacking = [place for place in dict.fromkeys(places) if place not in found]
        if not lacking or (line := self._line) is None:
            return found, None
        answer = asyncio.Future[Found]()
        self._asked.append((lacking, now, answer))
        await line.channel.send(line.peer, Places(places=np.array(lacking, "<i8").tobytes()))
        return found, answer

    def tick(self) -> None:
        now, most = time.monotonic(), CACHE_BYTES // (4 * self._half.cut_width + _BYTES_AN_ENTRY)
        if self._line and self._asked and now - self._asked[0][1] > UNANSWERED_FOR:
            self._line.end(TemporaryError(f"{self._partner} does not answer"))
        while self._cache and (
            len(self._cache) > most or now - next(iter(self._cache.values()))[0] >= self._cache_seconds
        ):
            self._cache.popitem(last=False)

    async def _converse(self, line: ServingSession, channel: Channel, partner: Peer) -> NoReturn:
        await channel.send(partner, self._wanted)
        if refusal := (await channel.receive(partner, VersionOpened)).refusal:
            raise NinefoldError(f"{self._partner} says that {_printable(refusal)}")
        end = await self._half.open(channel, partner)
        self._line = line
        self.opened.set()

        while True:
            granted = await channel.receive(partner, Granted)
            if not self._asked or len(granted.flags) != len(self._asked[0][0]):
                raise ProtocolError(f"{self._partner} answered for rows that were not asked for.")
            places = [place for place, flag in zip(self._asked[0][0], granted.flags, strict=True) if flag]
            found = dict(zip(places, await end.receive(*np.array(places).T), strict=True)) if places else {}
            _, asked_at, answer = self._asked.popleft()
            answer.set_result(found)
            self._cache_seconds = granted.cache_seconds
            for place, values in found.items() if granted.cache_seconds else ():
                self._cache.pop(place, None)
                self._cache[place] = asked_at, values.copy()
            self._note(granted.refusal and f"{self._partner} says that {_printable(granted.refusal)}")

    def _note(self, problem: str) -> None:
        if problem and problem != self._problem:
            log.warning('"%s" is served by this party alone: %s', self._wanted.model, problem)
        elif self._problem and not problem:
            log.info('"%s" is served with %s again', self._wanted.model, self._partner)
        self._problem = problem


def _printable(words: str) -> str:
    return "".join(letter for letter in words[:400] if letter.isprintable())
