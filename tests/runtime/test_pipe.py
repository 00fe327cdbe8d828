"""When a worker's messages leave. Its bus is a list here, and its peer is played by hand."""

import asyncio
from types import SimpleNamespace

import pytest

from ninefold.bus.base import Record
from ninefold.party.topics import PartyTopics
from ninefold.runtime import pipe
from ninefold.stage.channel import Peer
from ninefold.tasks import stop
from ninefold.v1.envelope_pb2 import Header, Route
from tests.support.seals import Unsealed

JOB, BANK = "0" * 16, Peer("bank")


@pytest.fixture
async def behind(monkeypatch):
    """A pipe with six messages to read, and a function that tells what it has published."""
    monkeypatch.setattr(pipe, "GATHER_SECONDS", 3600)
    published, inbox = [], asyncio.Queue()

    async def publish(topic, value, key, trace):
        published.append(value)
        return asyncio.sleep(0)

    async def sent():
        await asyncio.sleep(0.01)
        return b"".join(published)

    party = SimpleNamespace(topics=PartyTopics("shop"), bus=SimpleNamespace(publish=publish))
    own = pipe.BusPipe(party, JOB, 1, 0, {BANK: Unsealed()})
    headers = [Header(job=JOB, sender="bank", route=Route(attempt=1, index=index)) for index in range(6)]
    inbox.put_nowait([Record(header.SerializeToString(), b"?", 0, 0) for header in headers])
    running = asyncio.create_task(own.run(SimpleNamespace(read=inbox.get)))
    await own.receive(BANK)
    yield own, sent
    await stop(running)


async def test_answers_wait_only_while_more_is_left_to_read(behind):
    (own, sent), seen = behind, []
    for answer in b"a", b"b", b"c", b"d", b"e":
        await own.send(BANK, answer)
        seen.append(await sent())
        await own.receive(BANK)
    assert seen == [b"", b"", b"", b"abcd", b"abcd"]
    waiting = asyncio.create_task(own.receive(BANK))
    assert await sent() == b"abcde"
    await stop(waiting)


async def test_nothing_waits_past_its_size_the_end_of_the_stage_or_its_time(behind, monkeypatch):
    own, sent = behind
    await own.send(BANK, bytes(pipe.GATHER_BYTES))
    assert len(await sent()) == pipe.GATHER_BYTES
    await own.send(BANK, b"a")
    await own.flush()
    assert (await sent()).endswith(b"a")
    monkeypatch.setattr(pipe, "GATHER_SECONDS", 0)
    await own.send(BANK, b"b")
    assert (await sent()).endswith(b"ab")
