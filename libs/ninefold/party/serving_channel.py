"""One process's place on the live lane. Nothing on it is sent again: whoever waits for an answer sees to that."""

import asyncio
import contextlib
import functools
import itertools
import secrets
from collections import deque
from collections.abc import Callable
from typing import NoReturn

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from ninefold.link.versions import NEWEST
from ninefold.party.party import Party
from ninefold.party.topics import live_partition
from ninefold.tasks import Alarm, contained, keep_trying, race
from ninefold.v1.envelope_pb2 import Header, Live, Route

EVERYONE = 0
_MOST_QUEUED = 4096

Heard = list[tuple[Header, bytes]]


class ServingChannel:
    def __init__(self, party: Party) -> None:
        self.rank = 1 + secrets.randbelow(2**32 - 1)
        self._party, self._id = party, secrets.token_hex(8)
        self._queue: deque[tuple[str, Header, bytes]] = deque(maxlen=_MOST_QUEUED)
        self._queued = Alarm()
        self._nonces = itertools.count()
        self._cipher = functools.lru_cache(256)(lambda sender: AESGCM(party.home.secret(f"live lane {sender}")))

    def send(self, party: str, kind: Live, route: Route, payload: bytes = b"", session: str = "") -> None:
        """`party` is empty for this one."""
        route.from_rank = self.rank
        self._queue.append((party, Header(version=NEWEST, job=session or self._id, live=kind, route=route), payload))
        self._queued.ring()

    def confide(self, kind: Live, rank: int, payload: bytes) -> None:
        """Within the party, under a key that only this process sends with, since rows hold IDs and features."""
        nonce = next(self._nonces)
        sealed = self._cipher(self._id).encrypt(nonce.to_bytes(12), payload, rank.to_bytes(4))
        self.send("", kind, Route(to_rank=rank, index=nonce), sealed)

    def confided(self, header: Header, sealed: bytes) -> bytes | None:
        if not header.sender:
            with contextlib.suppress(InvalidTag):
                return self._cipher(header.job).decrypt(header.route.index.to_bytes(12), sealed, self.rank.to_bytes(4))
        return None

    async def run(self, hear: Callable[[Heard], None], *, hears_calls: bool) -> NoReturn:
        """`hear` gets all that has come at one time."""
        ranks = [self.rank, *[EVERYONE] * hears_calls]
        reading = (keep_trying("hear the live lane", functools.partial(self._read, rank, hear)) for rank in ranks)
        await race(keep_trying("send on the live lane", self._write), *reading)

    async def _read(self, rank: int, hear: Callable[[Heard], None]) -> NoReturn:
        async with self._party.bus.tail(self._party.topics.live, live_partition(rank)) as reader:
            while True:
                records = await reader.read()
                with contained("handle a message of the live lane"):
                    heard = ((Header.FromString(record.key or b""), record.value) for record in records)
                    hear([one for one in heard if one[0].route.to_rank == rank])
                await asyncio.sleep(0)

    async def _write(self) -> NoReturn:
        bus, topics = self._party.bus, self._party.topics
        while True:
            while self._queue:
                party, header, payload = self._queue.popleft()
                topic = topics.live_to(party) if party else topics.live
                partition = 0 if party else live_partition(header.route.to_rank)
                await bus.publish(topic, payload, key=header.SerializeToString(), partition=partition)
            await self._queued.sleep()
