"""Keeps one stream open to one partner. Both sides dial, so it is enough that either accepts connections."""

import asyncio
import logging
import random
from typing import NoReturn

from ninefold.crypto.identity import Card
from ninefold.errors import NinefoldError, ProtocolError
from ninefold.link.versions import NEWEST, OLDEST, agree
from ninefold.party.party import Party
from ninefold.party.records import LinkReport
from ninefold.tasks import race
from ninefold.v1.link_pb2 import Frame, Hello
from ninefold_gateway.session import LinkLost, Session, Stream
from ninefold_gateway.transport import dial

GREETING_SECONDS = 5.0
log = logging.getLogger(__name__)


class _Connection:
    def __init__(self, session: Session, hello: Hello, version: int, *, preferred: bool) -> None:
        self.session = session
        self.instance = hello.instance
        self.version = version
        self.preferred = preferred
        self.replaced = asyncio.Event()


class PartnerLine:
    def __init__(self, party: Party, card: Card, instance: str) -> None:
        self.card = card
        self._party = party
        self._hello = Hello(oldest=OLDEST, newest=NEWEST, instance=instance)
        self._current: _Connection | None = None
        self._one_session = asyncio.Lock()
        self._down = asyncio.Event()
        self._down.set()
        self._closed = False
        self._problem: str | None = None

    def report(self) -> LinkReport:
        if self._current is None:
            return LinkReport(connected=False, problem=self._problem)
        link = self._current.session.link
        return LinkReport(
            connected=True,
            version=self._current.version,
            round_trip_seconds=link.congestion.round_trip,
            bytes_per_second=link.congestion.rate,
            window_bytes=link.congestion.window,
            resends=link.resends,
        )

    async def keep_dialling(self) -> NoReturn:
        pause = 0.1
        try:
            while True:
                await self._down.wait()
                async with dial(self._party.home, self.card) as stream:
                    await self.converse(stream, dialled=True)
                await asyncio.sleep(pause * random.uniform(0.5, 1))
                pause = min(2 * pause, 1.0)
        finally:
            self._closed = True
            if self._current:
                self._current.replaced.set()

    async def converse(self, stream: Stream, *, dialled: bool) -> None:
        """Uses a stream until it fails or a better one comes."""
        connection = None
        try:
            theirs = await self._greet(stream)
            session = Session(self._party, self.card.name, stream)
            preferred = dialled == (self._party.name < self.card.name)
            connection = _Connection(session, theirs, agree(self._hello, theirs), preferred=preferred)
            if self._adopt(connection):
                await race(self._run(session), connection.replaced.wait())
        except ProtocolError as error:
            self._complain(f"its gateway was refused: {error}", connection)
        except NinefoldError as error:
            self._complain(str(error), connection)
        finally:
            if connection is not None and self._current is connection:
                self._current = None
                self._down.set()

    async def _greet(self, stream: Stream) -> Hello:
        try:
            async with asyncio.timeout(GREETING_SECONDS):
                await stream.write(Frame(hello=self._hello))
                frame = await stream.read()
        except TimeoutError:
            raise LinkLost("it does not answer") from None
        if not frame.HasField("hello"):
            raise ProtocolError("its first frame is not a greeting")
        return frame.hello

    def _adopt(self, new: _Connection) -> bool:
        """When both dial at once, both keep the stream that the party with the lesser name dialled."""
        old = self._current
        if self._closed or (old and old.preferred and not new.preferred and old.instance == new.instance):
            return False
        if old:
            old.replaced.set()
        else:
            log.info("Connected to %s", self.card.name)
        self._current, self._problem = new, None
        self._down.clear()
        return True

    async def _run(self, session: Session) -> bool:
        async with self._one_session:
            await session.run()

    def _complain(self, problem: str, connection: _Connection | None) -> None:
        if self._current in (None, connection):
            if problem != self._problem:
                log.warning("No link to %s: %s", self.card.name, problem)
            self._problem = problem
