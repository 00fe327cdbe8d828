"""The embedded bus as another process sees it: one connection to the broker's Unix socket, made when needed."""

import asyncio
import contextlib
import itertools
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any

from ninefold.bus.base import Record, Topic, TopicReader
from ninefold.bus.frames import FrameProtocol, address
from ninefold.bus.limits import check_record, check_topic
from ninefold.bus.receipts import MAX_UNCONFIRMED_BYTES, fulfil, refuse
from ninefold.errors import Unavailable
from ninefold.v1.bus_pb2 import BusReply, BusRequest, BusTopic

_TICK_SECONDS = 1
_SILENT_TICKS = 8
_FLUSH_SECONDS = 2
_CLOSED = "The connection to the embedded bus has been closed."


class SocketBus:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._connection: _Connection | None = None
        self._connecting = asyncio.Lock()
        self._readers = itertools.count()
        self._closed = False

    async def publish(
        self, topic: Topic, value: bytes, *, key: bytes | None = None, partition: int = 0, trace: str = ""
    ) -> Awaitable[None]:
        check_record(topic, value, key, partition)
        connection = await self._connect()
        request = BusRequest(verb=BusRequest.PUBLISH, topic=_message(topic), key=key, partition=partition)
        receipt = connection.ask(request, [value])
        if connection.unconfirmed_bytes > MAX_UNCONFIRMED_BYTES:
            await asyncio.wait([receipt])
        return receipt

    def resume(self, topic: Topic, group: str) -> AbstractAsyncContextManager[TopicReader]:
        check_topic(topic)
        return self._reading(BusRequest(verb=BusRequest.RESUME, topic=_message(topic), group=group))

    def share(self, topic: Topic, group: str) -> AbstractAsyncContextManager[TopicReader]:
        check_topic(topic)
        return self._reading(BusRequest(verb=BusRequest.SHARE, topic=_message(topic), group=group))

    def tail(self, topic: Topic, partition: int) -> AbstractAsyncContextManager[TopicReader]:
        check_topic(topic, partition)
        return self._reading(BusRequest(verb=BusRequest.TAIL, topic=_message(topic), partition=partition))

    async def offsets(self, topic: Topic) -> list[range]:
        check_topic(topic)
        ends = await self._ask(topic, BusRequest(verb=BusRequest.OFFSETS))
        return list(map(range, ends[::2], ends[1::2]))

    async def fetch(self, topic: Topic, wanted: Sequence[range]) -> list[Record]:
        records: list[Record] = []
        for partition, offsets in enumerate(wanted):
            start, stop = offsets.start, offsets.stop
            while start < stop:
                request = BusRequest(verb=BusRequest.FETCH, partition=partition, offset=start, amount=stop - start)
                records += (batch := await self._ask(topic, request) or [])
                start = batch[-1].offset + 1 if batch else stop
        return records

    async def fits(self, topic: Topic, size: int, keep: int) -> bool:
        return bool((await self._ask(topic, BusRequest(verb=BusRequest.FITS, offset=keep, amount=size)))[0])

    async def blank(self, topic: Topic, offsets: Sequence[int]) -> bool:
        await asyncio.gather(*(self._ask(topic, BusRequest(verb=BusRequest.BLANK, offset=at)) for at in offsets))
        return True

    async def _ask(self, topic: Topic, request: BusRequest) -> Any:
        request.topic.CopyFrom(_message(topic))
        return await (await self._connect()).ask(request)

    async def close(self) -> None:
        self._closed = True
        async with self._connecting:
            if self._connection is not None:
                await self._connection.close()

    async def _connect(self) -> "_Connection":
        async with self._connecting:
            if self._closed:
                raise Unavailable(_CLOSED)
            if self._connection is None or self._connection.lost:
                loop = asyncio.get_running_loop()
                _, self._connection = await loop.create_unix_connection(_Connection, sock=_dial(self._folder))
            return self._connection

    @contextlib.asynccontextmanager
    async def _reading(self, opening: BusRequest) -> AsyncIterator[TopicReader]:
        opening.reader = next(self._readers)
        reader = _SocketReader(self._connect, opening)
        try:
            await reader.enter()
            yield reader
        finally:
            reader.leave()


class _Connection(FrameProtocol):
    def __init__(self) -> None:
        super().__init__()
        self.lost: str | None = None
        self.unconfirmed_bytes = 0
        self._loop = asyncio.get_running_loop()
        self._ids = itertools.count()
        self._asked: dict[int, tuple[asyncio.Future[Any], int]] = {}
        self._silent_ticks = 0

    def ask(self, request: BusRequest, values: Sequence[bytes] = ()) -> asyncio.Future[Any]:
        """The answer is the reply's records or numbers, and otherwise None."""
        answer = self._loop.create_future()
        if self.lost:
            refuse(answer, self.lost)
            return answer
        request.id = next(self._ids)
        message = request.SerializeToString()
        size = len(message) + sum(map(len, values))
        self._asked[request.id] = answer, size
        self.unconfirmed_bytes += size
        self.send(message, values)
        return answer

    async def close(self) -> None:
        try:  # the answer to a ping shows that the broker has all that was sent before it
            await asyncio.wait([self.ask(BusRequest(verb=BusRequest.PING))], timeout=_FLUSH_SECONDS)
        finally:
            self._drop(_CLOSED)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._timer = self._loop.call_later(_TICK_SECONDS, self._tick)

    def connection_lost(self, exc: Exception | None) -> None:
        self._drop("The embedded bus went away. Check that `ninefold up` is running.")

    def frame_received(self, message: bytes, values: list[bytes]) -> None:
        self._silent_ticks = 0
        reply = BusReply.FromString(message)
        answer, size = self._asked.pop(reply.id)
        self.unconfirmed_bytes -= size
        if reply.error:
            refuse(answer, reply.error)
            return
        records = [
            Record(head.key if head.HasField("key") else None, value, head.partition, head.offset)
            for head, value in zip(reply.records, values, strict=True)
        ]
        fulfil(answer, records or list(reply.numbers) or None)

    def _tick(self) -> None:
        """Notices a frozen broker. It counts ticks, not time, so that a stall of this process is not taken for one."""
        self._timer = self._loop.call_later(_TICK_SECONDS, self._tick)
        if self._asked:
            self._silent_ticks += 1
            if self._silent_ticks == 2:
                self.ask(BusRequest(verb=BusRequest.PING))
            elif self._silent_ticks > _SILENT_TICKS:
                self._drop(f"The embedded bus has not answered for {_SILENT_TICKS * _TICK_SECONDS} seconds.")

    def _drop(self, reason: str) -> None:
        if not self.lost:
            self.lost = reason
            self._timer.cancel()
            self.transport.abort()
            for answer, _ in self._asked.values():
                refuse(answer, reason)
            self._asked.clear()


class _SocketReader:
    """After a lost connection, a group's reader starts again from its commit. A tail cannot, and goes on failing."""

    def __init__(self, connect: Callable[[], Awaitable[_Connection]], opening: BusRequest) -> None:
        self._connect = connect
        self._opening = opening
        self._connection: _Connection | None = None
        self._batch: asyncio.Future[list[Record]] | None = None  # outlives a cancelled read

    async def enter(self) -> _Connection:
        if self._connection is None or (self._connection.lost and self._opening.verb != BusRequest.TAIL):
            self._connection = await self._connect()
            await self._connection.ask(self._opening)
        return self._connection

    def leave(self) -> None:
        if self._connection is not None:
            self._connection.ask(BusRequest(verb=BusRequest.LEAVE, reader=self._opening.reader))

    async def read(self) -> list[Record]:
        if self._batch is None:
            connection = await self.enter()
            self._batch = connection.ask(BusRequest(verb=BusRequest.READ, reader=self._opening.reader))
        if not self._batch.done():
            await asyncio.wait([self._batch])
        batch, self._batch = self._batch, None
        return batch.result()

    async def commit(self, record: Record) -> None:
        if self._opening.verb != BusRequest.TAIL:
            request = BusRequest(verb=BusRequest.COMMIT, topic=self._opening.topic, group=self._opening.group)
            request.partition, request.offset = record.partition, record.offset
            await (await self._connect()).ask(request)


def _dial(folder: Path) -> socket.socket:
    connection = socket.socket(socket.AF_UNIX)
    connection.setblocking(False)  # a Unix socket connects or fails at once
    try:
        with address(folder) as name:
            connection.connect(name)
    except OSError as error:
        connection.close()
        raise Unavailable(
            f"The embedded bus in {folder} cannot be reached ({error.strerror}). Check that `ninefold up` is running."
        ) from None
    return connection


def _message(topic: Topic) -> BusTopic:
    return BusTopic(name=topic.name, partitions=topic.partitions, durable=topic.durable)
