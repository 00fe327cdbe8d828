"""Real gateways on real TLS, each with an embedded bus and no other service, in the caller's own event loop."""

import asyncio
import contextlib
import time

from ninefold.link.versions import NEWEST
from ninefold.party.home import Home
from ninefold.party.party import host
from ninefold.party.topics import inbox_partition
from ninefold.spec.settings import Settings
from ninefold.tasks import stop
from ninefold.v1.envelope_pb2 import Header, Route
from ninefold_cli.local import free_ports
from ninefold_gateway import service

JOB = "0123456789abcdef"


def free_address():
    return f"127.0.0.1:{free_ports(1)[0]}"


def make_home(folder, name, listen=None):
    home = Home(folder / name)
    home.create(Settings(name=name, listen=listen or free_address()))
    return home


async def until(condition, seconds=60):
    """Returns the first true value that `condition` awaits. The limit only keeps a broken test from hanging."""
    give_up = time.monotonic() + seconds
    while not (value := await condition()):
        assert time.monotonic() < give_up, "gave up waiting"
        await asyncio.sleep(0.02)
    return value


class Site:
    """A party whose bus lasts as long as the context, and whose gateway may be started and stopped."""

    def __init__(self, home):
        self.home, self.name = home, home.settings.name
        self._stack = contextlib.AsyncExitStack()
        self._gateway = None

    async def __aenter__(self):
        self.party = await self._stack.enter_async_context(host(self.home))
        return self

    async def __aexit__(self, *_):
        async with self._stack:
            await self.stop()

    async def trust(self, home, address=None):
        card = home.card()
        await self.party.partners.put(card.name, card.model_copy(update={"address": address or card.address}))

    async def start(self):
        ready = asyncio.get_running_loop().create_future()
        self._gateway = asyncio.create_task(service.run(self.party, lambda: ready.done() or ready.set_result(None)))
        for ended in (await asyncio.wait([ready, self._gateway], return_when=asyncio.FIRST_COMPLETED))[0]:
            ended.result()

    async def stop(self):
        """Raises whatever ended the gateway before, so no test overlooks a crash."""
        if (gateway := self._gateway) is not None:
            self._gateway = None
            if gateway.done():
                gateway.result()
            await stop(gateway)

    async def link(self, partner, condition=lambda report: report.connected):
        """The first report on the link that meets the condition."""

        async def met():
            report = await self.party.links.get(partner)
            return report if report and condition(report) else None

        return await until(met)

    async def send(self, partner, payload, *, control=False, job=JOB):
        header = Header(version=NEWEST, job=job, route=None if control else Route(attempt=1))
        topic = (self.party.topics.control_to if control else self.party.topics.work_to)(partner)
        await (await self.party.bus.publish(topic, payload, key=header.SerializeToString()))

    async def tail(self, *, control=False, job=JOB):
        topics = self.party.topics
        place = (topics.control, 0) if control else (topics.inbox, inbox_partition(job, 0))
        return Arrivals(await self._stack.enter_async_context(self.party.bus.tail(*place)))


class Arrivals:
    """What a gateway has put on one partition of its bus."""

    def __init__(self, reader):
        self.reader = reader
        self.records = []

    @property
    def payloads(self):
        return [record.value for record in self.records]

    @property
    def headers(self):
        return [Header.FromString(record.key) for record in self.records]

    async def through(self, payload):
        """Waits for a payload, and returns all so far."""
        async with asyncio.timeout(60):
            while payload not in self.payloads:
                self.records += await self.reader.read()
        return self.payloads
