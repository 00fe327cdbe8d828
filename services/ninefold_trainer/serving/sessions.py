"""Encrypted sessions between the replicas of two parties, and the discovery of a partner's replicas."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import AsyncIterator

from ninefold.crypto.sealing import Sealing
from ninefold.errors import InputError, NinefoldError, TemporaryError
from ninefold.link.conversation import Conversation
from ninefold.party.party import Party
from ninefold.party.serving_channel import EVERYONE, ServingChannel
from ninefold.stage.channel import Channel, Peer
from ninefold.v1.envelope_pb2 import BYE, CALL, TALK, Header, Route

CALL_EVERY = 0.25
SILENT_AFTER = 4.5
"""After so many seconds, two heartbeats have been missed."""
_SEALING_PURPOSE = "live {}"
"""Both parties derive a session's keys from it, so it may not change."""


class ServingSession:
    """Carries a `Channel` to one replica of another party, over the serving channel."""

    def __init__(self, serving_channel: ServingChannel, peer: Peer, session_id: str) -> None:
        self.peer, self.id, self.channel = peer, session_id, Channel(self)
        self._serving_channel = serving_channel
        self._conversation: Conversation | None = None
        self._heard_at = time.monotonic()
        self._changed = asyncio.Event()
        self._error: NinefoldError | None = None

    def begin(self, sealing: Sealing) -> None:
        route = Route(from_rank=self._serving_channel.rank, to_rank=self.peer.rank, origin=secrets.randbits(64))
        self._conversation = Conversation(self.peer.party, route, sealing)
        self._flush()

    async def send(self, peer: Peer, payload: bytes) -> None:
        assert self._conversation is not None
        self._conversation.put(payload)
        self._flush()

    async def receive(self, peer: Peer) -> bytes:
        assert self._conversation is not None
        while self._error is None:
            if (message := self._conversation.take()) is not None:
                return message
            self._flush()
            self._changed.clear()
            await self._changed.wait()
        raise self._error

    def hear(self, route: Route, payload: bytes) -> None:
        self._heard_at = time.monotonic()
        if self._conversation is not None:
            try:
                self._conversation.receive(route, payload, self._heard_at)
            except NinefoldError as error:
                self.end(error)
            self._changed.set()

    def tick(self) -> None:
        if time.monotonic() - self._heard_at > SILENT_AFTER:
            self.end(TemporaryError(f"{self.peer.party} does not answer"))
        self._flush()

    def end(self, error: NinefoldError) -> None:
        self._error = self._error or error
        self._changed.set()

    def _flush(self) -> None:
        while self._conversation and not self._error and (chunk := self._conversation.next_chunk(time.monotonic())):
            self._serving_channel.send(self.peer.party, TALK, *chunk, self.id)


class ServingSessions:
    def __init__(self, party: Party, serving_channel: ServingChannel) -> None:
        self._party, self._serving_channel = party, serving_channel
        self.open: dict[tuple[str, str], ServingSession] = {}
        """The open sessions, by the other party's name and the session's ID."""
        self._connecting: dict[str, list[asyncio.Future[int]]] = {}

    async def connect(self, partner: str) -> ServingSession:
        """Opens a session with the first of the partner's replicas that answers a call."""
        found = asyncio.Future[int]()
        self._connecting.setdefault(partner, []).append(found)
        try:
            while not found.done():
                if found is self._connecting[partner][0]:
                    self._serving_channel.send(partner, CALL, Route(to_rank=EVERYONE))
                await asyncio.wait([found], timeout=CALL_EVERY)
        finally:
            self._connecting[partner].remove(found)
        return self.add(Peer(partner, found.result()), secrets.token_hex(8))

    def hear_reply(self, header: Header) -> None:
        for found in self._connecting.get(header.sender, ()):
            if not found.done() and header.route.from_rank:
                found.set_result(header.route.from_rank)

    def add(self, peer: Peer, session_id: str) -> ServingSession:
        session = self.open[peer.party, session_id] = ServingSession(self._serving_channel, peer, session_id)
        return session

    @contextlib.asynccontextmanager
    async def using(self, session: ServingSession) -> AsyncIterator[Channel]:
        party, partner = self._party, session.peer.party
        try:
            if (card := await party.partners.get(partner)) is None:
                raise InputError(f"{partner} is no longer a partner of {party.name}")
            purpose = _SEALING_PURPOSE.format(session.id)
            session.begin(Sealing(party.name, party.home.sealing_key_file.read_bytes(), card, purpose))
            yield session.channel
        finally:
            del self.open[partner, session.id]
            self._serving_channel.send(partner, BYE, Route(to_rank=session.peer.rank), session=session.id)
