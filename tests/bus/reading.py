"""Short ways to put records on a bus and take them off."""

import asyncio

from ninefold.errors import Unavailable

PATIENCE_SECONDS = 60


async def send(bus, topic, *values, **where):
    await asyncio.gather(*[await bus.publish(topic, value, **where) for value in values])


async def take(reader, count):
    """At least `count` records."""
    records = []
    async with asyncio.timeout(PATIENCE_SECONDS):
        while len(records) < count:
            records += await reader.read()
    return records


async def values(reader, count):
    return [record.value for record in await take(reader, count)]


async def until(reader, last):
    """The values up to `last`, through any failures."""
    seen = []
    while last not in seen:
        seen += await persist(lambda: values(reader, 1))
    return seen[: seen.index(last) + 1]


async def persist(call):
    async with asyncio.timeout(PATIENCE_SECONDS):
        while True:
            try:
                return await call()
            except Unavailable:
                await asyncio.sleep(0.1)


def numbered(count, size=0):
    return [(b"%d" % number).ljust(size) for number in range(count)]
