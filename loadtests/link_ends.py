"""The processes at the ends of a link under load, and the handle by which a load test drives one.

An end is a real gateway with its embedded bus, or bare gRPC with the same TLS. The traffic's source and sink run
inside it, so what they cost counts against it. Times are of the monotonic clock, which a machine's processes share.
"""

import asyncio
import contextlib
import json
import subprocess
import sys
import time
from pathlib import Path

import grpc
import uvloop

from ninefold.crypto.identity import TLS_NAME
from ninefold.crypto.sealing import Sealing
from ninefold.link.versions import NEWEST
from ninefold.party.home import Home
from ninefold.party.topics import inbox_partition
from ninefold.runtime.pipe import BusPipe
from ninefold.stage.channel import Peer
from ninefold.tasks import race
from ninefold.v1.envelope_pb2 import Header, Route
from tests.support.gateways import JOB, Site, free_address, make_home

SMALL = bytes(200)
PING_EVERY = 0.02


class End:
    """`end.ask(...)` begins a method of the process's `_Gateway` or `_Bare`, and `end.answer()` waits for it."""

    def __init__(self, kind, home, partner, address, prefix=()):
        command = [*prefix, sys.executable, "-m", "loadtests.link_ends", kind, home.path, partner.path, address]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()

    def ask(self, method, *arguments):
        print(json.dumps([method, *arguments]), file=self.process.stdin, flush=True)
        return self

    def answer(self):
        if not (line := self.process.stdout.readline()):
            raise RuntimeError("An end of the link has stopped.")
        return json.loads(line)

    def call(self, method, *arguments):
        return self.ask(method, *arguments).answer()


@contextlib.contextmanager
def ends(kind, folder, *, listen=None, via=None, prefixes=((), ())):
    """A sender, connected to a receiver. `via` turns the receiver's address into the one that the sender dials."""
    near, far = make_home(folder, "near"), make_home(folder, "far", listen)
    address = via(far.settings.listen) if via else far.settings.listen
    with (
        End(kind, far, near, free_address(), prefixes[1]) as receiver,
        End(kind, near, far, address, prefixes[0]) as sender,
    ):
        receiver.call("listen")
        sender.call("connect")
        yield sender, receiver


def _moment():
    return time.monotonic(), time.process_time()


class _Bare:
    """One gRPC message for each message, on one stream, with nothing done to it at either end."""

    def __init__(self, home, partner, address):
        self._address = address
        self._own = home.gateway_key_file.read_bytes(), home.certificate_file.read_bytes()
        self._listen, self._root = home.settings.listen, partner.certificate_file.read_bytes()
        self._options = [("grpc.http2.lookahead_bytes", 16 << 20)]
        self._streams = asyncio.Queue()
        self._carried = 0

    async def listen(self):
        async def hold(_, context):
            await context.write(b"")
            self._streams.put_nowait(context)
            await asyncio.Event().wait()

        self._server = grpc.aio.server(options=self._options)
        handlers = {"Carry": grpc.stream_stream_rpc_method_handler(hold)}
        self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("Bare", handlers)])
        self._server.add_secure_port(self._listen, grpc.ssl_server_credentials([self._own], self._root, True))
        await self._server.start()

    async def connect(self):
        options = [*self._options, ("grpc.ssl_target_name_override", TLS_NAME), ("grpc.enable_http_proxy", 0)]
        credentials = grpc.ssl_channel_credentials(self._root, *self._own)
        self._channel = grpc.aio.secure_channel(self._address, credentials, options)
        self._call = self._channel.stream_stream("/Bare/Carry")()
        await self._call.read()

    async def expect_small(self):
        self._stream = await self._streams.get()

    async def send_small(self, count):
        began = _moment()
        for _ in range(count):
            await self._call.write(SMALL)
        return began

    async def take_small(self, count):
        began = _moment()
        for _ in range(count):
            await self._stream.read()
        return began, _moment()

    async def send_bulk(self, _, size):
        async def send():
            while True:
                await self._call.write(bytes(size))

        _spawn(send())

    async def take_bulk(self, _):
        async def take():
            stream = await self._streams.get()
            while True:
                message = await stream.read()
                self._carried += len(message)

        _spawn(take())

    async def carried(self):
        return time.monotonic(), [self._carried]

    async def moment(self):
        return _moment()


class _Gateway:
    def __init__(self, home, partner, address):
        self._site, self._partner, self._address = Site(home), partner, address
        self._peer = Peer(partner.settings.name)
        self._carried = {}

    async def listen(self):
        self._party = (await self._site.__aenter__()).party
        await self._site.trust(self._partner, self._address)
        await self._site.start()

    async def connect(self):
        await self.listen()
        await self._site.link(self._peer.party)

    async def expect_small(self):
        self._inbox = (await self._site.tail()).reader

    async def send_small(self, count):
        keys = [Header(version=NEWEST, job=JOB, route=Route(index=n)).SerializeToString() for n in range(count)]
        publish, topic = self._party.bus.publish, self._party.topics.work_to(self._peer.party)
        began = _moment()
        for number, key in enumerate(keys):
            await publish(topic, SMALL, key=key)
            if number % 100 == 0:
                await asyncio.sleep(0)
        return began

    async def take_small(self, count):
        began = _moment()
        while count > 0:
            count -= len(await self._inbox.read())
        return began, _moment()

    async def send_bulk(self, job, size):
        async def send(pipe):
            while True:
                await pipe.send(self._peer, bytes(size))

        _spawn(self._work(job, send))

    async def take_bulk(self, job):
        async def take(pipe):
            while True:
                message = await pipe.receive(self._peer)
                self._carried[job] += len(message)

        self._carried[job] = 0
        _spawn(self._work(job, take))

    async def stall(self, job):
        """A worker that listens, and never asks for a message."""
        _spawn(self._work(job, lambda _: asyncio.Event().wait()))

    async def carried(self):
        return time.monotonic(), list(self._carried.values())

    async def moment(self):
        return _moment()

    async def echo(self):
        async def echo(arrivals, control):
            while True:
                for record in await arrivals.reader.read():
                    if Header.FromString(record.key).job == JOB:
                        await self._site.send(self._peer.party, record.value, control=control)

        for control in (True, False):
            _spawn(echo(await self._site.tail(control=control), control))

    async def ping(self, seconds):
        """Round trips as control and as a job's messages. Pings leave on time, whether or not earlier ones are back."""
        return await asyncio.gather(*(self._ping(int(seconds / PING_EVERY), control) for control in (True, False)))

    async def _ping(self, count, control):
        async def send():
            for _ in range(count):
                _spawn(self._site.send(self._peer.party, b"%-200f" % time.monotonic(), control=control))
                await asyncio.sleep(PING_EVERY)

        reader, trips = (await self._site.tail(control=control)).reader, []
        _spawn(send())
        while len(trips) < count:
            ours = [record for record in await reader.read() if Header.FromString(record.key).job == JOB]
            trips += [time.monotonic() - float(record.value) for record in ours]
        return trips

    async def _work(self, job, function):
        key, card = self._party.home.sealing_key_file.read_bytes(), await self._party.partners.get(self._peer.party)
        pipe = BusPipe(self._party, job, 1, 0, {self._peer: Sealing(self._party.name, key, card, job)})
        async with self._party.bus.tail(self._party.topics.inbox, inbox_partition(job, 0)) as inbox:
            await race(function(pipe), pipe.run(inbox))


_background = asyncio.TaskGroup()
_spawn = _background.create_task


async def _obey(kind, home, partner, address):
    """Ends with its standard input, so it never outlives the load test."""
    end = {"gateway": _Gateway, "bare": _Bare}[kind](Home(Path(home)), Home(Path(partner)), address)
    commands = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(commands), sys.stdin)
    async with _background:
        async for line in commands:
            method, *arguments = json.loads(line)
            async with asyncio.timeout(120):
                print(json.dumps(await getattr(end, method)(*arguments)), flush=True)
        sys.exit()


if __name__ == "__main__":
    uvloop.run(_obey(*sys.argv[1:]))
