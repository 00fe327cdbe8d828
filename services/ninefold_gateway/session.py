"""One stream to one partner, from its first frame to its loss: the shell that joins a `Link` to the bus.

A session owns nothing that must survive it. The next one reads the outbound topics again from their last commit.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable
from typing import NoReturn, Protocol

from google.protobuf.message import DecodeError

from ninefold.bus.base import Reader, Record
from ninefold.errors import TemporaryError
from ninefold.link.ledger import Ledger
from ninefold.link.machine import SILENCE, Link
from ninefold.link.queue import Parcel
from ninefold.link.versions import NEWEST, OLDEST
from ninefold.party.party import Party
from ninefold.party.topics import JOB_ID, inbox_partition
from ninefold.tasks import Alarm, race
from ninefold.v1.envelope_pb2 import Header
from ninefold.v1.link_pb2 import Frame

HELD_BYTES = 96 * 1024 * 1024
"""The most that is read from a topic ahead of the partner's acks: the windows of a dozen busy jobs."""
UNSTORED_FRAMES = 64
COMMIT_EVERY = 0.1
log = logging.getLogger(__name__)


class LinkLost(TemporaryError):
    """The stream is broken, silent or refused."""


class Stream(Protocol):
    async def read(self) -> Frame: ...

    async def write(self, frame: Frame) -> None: ...


class Session:
    def __init__(self, party: Party, partner: str, stream: Stream) -> None:
        self.link = Link(time.monotonic())
        self._party = party
        self._partner = partner
        self._stream = stream
        self._to_send = Alarm()
        self._unstored: asyncio.Queue[tuple[int, list[Awaitable[None]]]] = asyncio.Queue(UNSTORED_FRAMES)
        self._outbound: list[_Outbound] = []
        self._refused = 0

    async def run(self) -> NoReturn:
        bus, topics = self._party.bus, self._party.topics
        group = topics.group("gateway")
        async with (
            bus.resume(topics.control_to(self._partner), group) as control,
            bus.resume(topics.work_to(self._partner), group) as work,
        ):
            self._outbound = [_Outbound(control, urgent=True), _Outbound(work, urgent=False)]
            await race(
                self._receive(),
                self._send(),
                self._confirm(),
                self._listen_for_silence(),
                *(outbound.feed(self.link, self._to_send) for outbound in self._outbound),
                *(outbound.commit() for outbound in self._outbound),
            )

    async def _send(self) -> NoReturn:
        while True:
            while frame := self.link.next_frame(time.monotonic()):
                await self._stream.write(frame)
            await self._to_send.sleep(self.link.deadline() - time.monotonic())

    async def _receive(self) -> NoReturn:
        while True:
            for arrival in self.link.receive(await self._stream.read(), time.monotonic()):
                receipts = [await self._deliver(header, payload) for header, payload in arrival.envelopes]
                await self._unstored.put((arrival.number, [receipt for receipt in receipts if receipt is not None]))
            for outbound in self._outbound:
                outbound.settle()
            self._to_send.ring()

    async def _deliver(self, raw_header: bytes, payload: bytes) -> Awaitable[None] | None:
        header = Header()
        with contextlib.suppress(DecodeError):
            header = Header.FromString(raw_header)
        if not (OLDEST <= header.version <= NEWEST and JOB_ID.fullmatch(header.job)):
            self._refused += 1
            if self._refused == 1:
                log.warning("Refused an envelope from %s with a malformed header", self._partner)
            return None
        header.sender = self._partner
        topic, partition = self._party.topics.control, 0
        if header.HasField("route"):
            topic, partition = self._party.topics.inbox, inbox_partition(header.job, header.route.to_rank)
        return await self._party.bus.publish(topic, payload, key=header.SerializeToString(), partition=partition)

    async def _confirm(self) -> NoReturn:
        while True:
            number, receipts = await self._unstored.get()
            for receipt in receipts:
                await receipt
            self.link.stored(number, time.monotonic())
            self._to_send.ring()

    async def _listen_for_silence(self) -> NoReturn:
        """Apart from `_send`, which a silent path blocks."""
        while not self.link.silent(time.monotonic()):
            await asyncio.sleep(0.5)
        raise LinkLost(f"nothing came for {SILENCE:.0f} seconds")


class _Outbound:
    """A topic of envelopes for the partner."""

    def __init__(self, reader: Reader, *, urgent: bool) -> None:
        self._reader = reader
        self._urgent = urgent
        self._ledger: Ledger[Record] = Ledger()
        self._room = Alarm()
        self._progress = Alarm()

    async def feed(self, link: Link, to_send: Alarm) -> NoReturn:
        while True:
            while self._ledger.held_bytes >= HELD_BYTES:
                await self._room.sleep()
            for record in await self._reader.read():
                parcel = Parcel(record.key or b"", record.value)
                self._ledger.add(record, parcel)
                link.offer(parcel, None if self._urgent else Header.FromString(parcel.header).job)
            to_send.ring()

    def settle(self) -> None:
        if self._ledger.settle():
            self._room.ring()
            self._progress.ring()

    async def commit(self) -> NoReturn:
        while True:
            await self._progress.sleep()
            if self._ledger.committable is not None:
                await self._reader.commit(self._ledger.committable)
            await asyncio.sleep(COMMIT_EVERY)
