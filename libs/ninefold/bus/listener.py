"""The broker's end of the Unix socket.

Clients ask for each batch, so a connection buffers at most one for each of its readers. What a stalled client has not
asked for stays in its subscription, under the topic's cap.
"""

import asyncio
import socket
from collections.abc import Sequence
from pathlib import Path

from ninefold.bus.base import Record, Topic
from ninefold.bus.frames import SOCKET_NAME, FrameProtocol, address
from ninefold.bus.log import Subscription
from ninefold.bus.receipts import Receipt
from ninefold.bus.topics import Topics
from ninefold.errors import Unavailable
from ninefold.v1.bus_pb2 import BusReply, BusRequest


class Listener:
    def __init__(self, folder: Path, topics: Topics) -> None:
        self._folder = folder
        self._topics = topics
        self._server: asyncio.Server | None = None
        self._clients: set[_Client] = set()

    async def open(self) -> None:
        path = self._folder / SOCKET_NAME
        path.unlink(missing_ok=True)  # left by a broker that was killed
        listening = socket.socket(socket.AF_UNIX)
        try:
            with address(self._folder) as name:
                listening.bind(name)
            path.chmod(0o600)  # nobody can connect yet
            self._server = await asyncio.get_running_loop().create_unix_server(
                lambda: _Client(self._topics, self._clients), sock=listening
            )
        except BaseException:
            listening.close()
            raise

    def close(self) -> None:
        if self._server is not None:
            self._server.close()
            self._server = None
            (self._folder / SOCKET_NAME).unlink(missing_ok=True)
        for client in list(self._clients):
            client.transport.abort()


class _Client(FrameProtocol):
    def __init__(self, topics: Topics, clients: set["_Client"]) -> None:
        super().__init__()
        self._topics = topics
        self._clients = clients
        self._readers: dict[int, tuple[Topic, Subscription]] = {}
        self._reads: dict[int, int] = {}  # for a reader that waits, its request

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._clients.add(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._clients.discard(self)
        for reader in list(self._readers):
            self._leave(reader)

    def frame_received(self, message: bytes, values: list[bytes]) -> None:
        request = BusRequest.FromString(message)
        try:
            self._handle(request, values)
        except Unavailable as error:
            self._reply(request.id, error=str(error))

    def _handle(self, request: BusRequest, values: list[bytes]) -> None:
        topic = Topic(request.topic.name, request.topic.partitions, request.topic.durable)
        match request.verb:
            case BusRequest.PUBLISH:
                key = request.key if request.HasField("key") else None
                self._confirm(request.id, self._topics.publish(topic, values[0], key, request.partition))
            case BusRequest.COMMIT:
                self._confirm(request.id, self._topics.commit(topic, request.group, request.partition, request.offset))
            case BusRequest.RESUME | BusRequest.SHARE:
                shared = request.verb == BusRequest.SHARE
                self._enter(request, topic, self._topics.join(topic, request.group, shared=shared))
            case BusRequest.TAIL:
                self._enter(request, topic, self._topics.tail(topic, request.partition))
            case BusRequest.READ if request.reader in self._readers:
                self._reads[request.reader] = request.id
                self._offer(request.reader)
            case BusRequest.LEAVE:
                self._leave(request.reader)
                self._reply(request.id)
            case BusRequest.OFFSETS:
                ends = [end for held in self._topics.offsets(topic) for end in (held.start, held.stop)]
                self._reply(request.id, numbers=ends)
            case BusRequest.FETCH:
                wanted = range(request.offset, request.offset + request.amount)
                self._reply(request.id, self._topics.fetch(topic, request.partition, wanted))
            case BusRequest.FITS:
                self._reply(request.id, numbers=[int(self._topics.fits(topic, request.amount, request.offset))])
            case BusRequest.BLANK:
                self._confirm(request.id, self._topics.blank(topic, request.offset))
            case BusRequest.PING:
                self._reply(request.id)
            case _:
                raise Unavailable("The embedded bus did not understand a request. Restart `ninefold up`.")

    def _enter(self, request: BusRequest, topic: Topic, subscription: Subscription) -> None:
        reader = request.reader
        self._readers[reader] = topic, subscription
        subscription.wake = lambda: self._offer(reader)
        self._reply(request.id)

    def _leave(self, reader: int) -> None:
        if reader in self._readers:
            self._topics.leave(*self._readers[reader])  # which answers a read that waits
            del self._readers[reader]

    def _offer(self, reader: int) -> None:
        if reader in self._reads:
            try:
                if records := self._readers[reader][1].take():
                    self._reply(self._reads.pop(reader), records)
            except Unavailable as error:
                self._reply(self._reads.pop(reader), error=str(error))

    def _confirm(self, request: int, receipt: Receipt) -> None:
        if receipt.done():
            self._reply(request, error=str(receipt.exception() or ""))
        else:
            receipt.add_done_callback(lambda _: self._confirm(request, receipt))

    def _reply(
        self, request: int, records: Sequence[Record] = (), error: str = "", numbers: Sequence[int] = ()
    ) -> None:
        reply = BusReply(id=request, error=error, numbers=numbers)
        for record in records:
            reply.records.add(key=record.key, partition=record.partition, offset=record.offset)
        self.send(reply.SerializeToString(), [record.value for record in records])
