"""A worker's pipe to its peers: the shell that puts conversations on the bus."""

import asyncio
import secrets
import time
from collections.abc import Awaitable
from typing import NoReturn

from ninefold.bus.base import TopicReader
from ninefold.errors import TemporaryError
from ninefold.link.conversation import Conversation, Seal
from ninefold.link.stopwatch import Stopwatch
from ninefold.link.versions import NEWEST
from ninefold.party.party import Party
from ninefold.stage.channel import Peer
from ninefold.tasks import Alarm, race
from ninefold.v1.envelope_pb2 import Header, Route

GATHER_BYTES, GATHER_SECONDS = 500_000, 0.25
"""Messages that leave together share the requests to the bus, which cost more than their bytes do. So a worker that has
more to read than it has gathered lets its answers wait: the peer is ahead, and loses nothing by it."""
SPAN_EVERY = 1.0


class BusPipe:
    def __init__(
        self,
        party: Party,
        job: str,
        attempt: int,
        stage: int,
        peers: dict[Peer, Seal],
        rank: int = 0,
        patience: float | None = None,
        trace: str = "",
    ) -> None:
        """With `patience`, a wait fails once a peer that was heard has been silent for so long."""
        self.stopwatch = Stopwatch(time.monotonic())
        self._trace, self._span_at = trace, 0.0
        self._patience = patience
        self._heard_at: dict[Peer, float] = {}
        self._party = party
        self._job = job
        self._here = (job, attempt, stage, rank)
        origin = secrets.randbits(64)
        self._conversations = {
            peer: Conversation(
                peer.party, Route(attempt=attempt, stage=stage, from_rank=rank, to_rank=peer.rank, origin=origin), seal
            )
            for peer, seal in peers.items()
        }
        self._gathered: dict[Peer, list[bytes]] = {}
        self._gathering: asyncio.TimerHandle | None = None
        self._to_send = Alarm()
        self._changed = asyncio.Event()
        self._receipts: asyncio.Queue[Awaitable[None]] = asyncio.Queue()
        self._publishing = asyncio.Lock()

    async def run(self, inbox: TopicReader) -> NoReturn:
        """Carries messages until one is lost, which only a new attempt can repair. `inbox` tails the job's
        partition."""
        await race(self._read(inbox), self._write(), self._confirm())

    async def send(self, peer: Peer, payload: bytes) -> None:
        conversation, gathered = self._conversations[peer], self._gathered.setdefault(peer, [])
        gathered.append(payload)
        if len(gathered) <= conversation.unread and sum(map(len, gathered)) < GATHER_BYTES:
            self._gathering = self._gathering or asyncio.get_running_loop().call_later(GATHER_SECONDS, self._release)
        else:
            self._release()
        while conversation.backlogged:
            await self._change(peer)

    async def receive(self, peer: Peer) -> bytes:
        while True:
            message = self._conversations[peer].take()
            self._to_send.ring()
            if message is not None:
                return message
            self._release()
            await self._change(peer)

    async def flush(self) -> None:
        """Waits until all that was sent is on the bus, and so outlives this worker."""
        self._release()
        for peer, conversation in self._conversations.items():
            while conversation.backlogged:
                await self._change(peer)
        async with self._publishing:
            await self._receipts.join()

    def _release(self) -> None:
        if self._gathering is not None:
            self._gathering.cancel()
        for peer, payloads in self._gathered.items():
            for payload in payloads:
                self._conversations[peer].put(payload)
        self._gathered, self._gathering = {}, None
        self._to_send.ring()

    async def _change(self, peer: Peer) -> None:
        self._changed.clear()
        self.stopwatch.wait(time.monotonic())
        try:
            if self._patience is None or peer not in self._heard_at:
                await self._changed.wait()
                return
            async with asyncio.timeout(self._heard_at[peer] + self._patience - time.monotonic()):
                await self._changed.wait()
        except TimeoutError:
            raise TemporaryError(f"{peer.party}'s worker has been silent for {self._patience:.0f} seconds") from None
        finally:
            self.stopwatch.resume(time.monotonic())

    async def _read(self, inbox: TopicReader) -> NoReturn:
        while True:
            for record in await inbox.read():
                header = Header.FromString(record.key or b"")
                route = header.route
                conversation = self._conversations.get(peer := Peer(header.sender, route.from_rank))
                if conversation and (header.job, route.attempt, route.stage, route.to_rank) == self._here:
                    self._heard_at[peer] = time.monotonic()
                    self.stopwatch.hear(peer, header.timing, self._heard_at[peer])
                    conversation.receive(route, record.value, self._heard_at[peer])
                    self._to_send.ring()
                    self._changed.set()

    async def _write(self) -> NoReturn:
        while True:
            async with self._publishing:
                for peer, conversation in self._conversations.items():
                    topic = self._party.topics.work_to(peer.party)
                    while chunk := conversation.next_chunk(time.monotonic()):
                        header = self._header(peer, chunk[0])
                        key, trace = header.SerializeToString(), header.trace
                        self._receipts.put_nowait(await self._party.bus.publish(topic, chunk[1], key=key, trace=trace))
                        if not chunk[0].pulse:
                            self._changed.set()
            deadline = min(conversation.deadline() for conversation in self._conversations.values())
            await self._to_send.sleep(deadline - time.monotonic())

    def _header(self, peer: Peer, route: Route) -> Header:
        now = time.monotonic()
        header = Header(version=NEWEST, job=self._job, route=route, timing=self.stopwatch.stamp(peer, now))
        if not route.pulse and now >= self._span_at:
            header.trace, header.spanned, self._span_at = self._trace, True, now + SPAN_EVERY
        return header

    async def _confirm(self) -> NoReturn:
        while True:
            await (await self._receipts.get())
            self._receipts.task_done()
