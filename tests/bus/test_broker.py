"""What is particular to the embedded bus: its files, its socket, and its bounds."""

import asyncio
import contextlib
import signal
import subprocess
import sys

import pytest
import uvloop

from ninefold.bus import frames, socket
from ninefold.bus.base import Topic
from ninefold.bus.broker import Broker
from ninefold.bus.socket import SocketBus
from ninefold.bus.topics import Retention
from ninefold.errors import Unavailable
from ninefold.store.sqlite import SqliteStore
from tests.bus.reading import PATIENCE_SECONDS, numbered, send, take, until, values

JOBS = Topic("jobs")
TRAFFIC = Topic("traffic", durable=False)
SMALL = Retention(durable_bytes=1_050_000, transient_bytes=1_050_000)  # ten records of 100,000 bytes

SERVE = """
import asyncio, pathlib, sys
from ninefold.bus.broker import Broker

async def serve():
    async with Broker(pathlib.Path(sys.argv[1])):
        print(flush=True)
        await asyncio.to_thread(sys.stdin.read)

asyncio.run(serve())
"""


@contextlib.contextmanager
def broker_process(folder):
    """It has a process group of its own. Forked commands join that of the tests, and when one exits, the kernel may
    find that group newly orphaned. If a member is stopped just then, the whole group gets SIGHUP and SIGCONT.
    """
    with subprocess.Popen(
        [sys.executable, "-c", SERVE, folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0
    ) as child:
        try:
            assert child.stdout.readline()
            yield child
        finally:
            child.kill()


@contextlib.asynccontextmanager
async def connect(folder):
    client = SocketBus(folder)
    try:
        yield client
    finally:
        await client.close()


async def records_on_disk(folder):
    store = SqliteStore(folder / "bus.sqlite")
    try:
        return len(await store.scan("records"))
    finally:
        await store.close()


async def test_a_client_and_its_reader_go_on_after_the_broker_is_killed(tmp_path):
    async with connect(tmp_path) as client, contextlib.AsyncExitStack() as stack:
        with broker_process(tmp_path):
            reader = await stack.enter_async_context(client.resume(JOBS, "group"))
            tail = await stack.enter_async_context(client.tail(TRAFFIC, 0))
            await send(client, JOBS, b"done", b"due")
            await reader.commit((await take(reader, 2))[0])
        with pytest.raises(Unavailable, match="ninefold up"):
            await send(client, JOBS, b"lost")
        assert (tmp_path / frames.SOCKET_NAME).exists()
        with broker_process(tmp_path):
            await send(client, JOBS, b"new")
            assert await until(reader, b"new") == [b"due", b"new"]
            with pytest.raises(Unavailable):  # it cannot know what it missed
                await tail.read()


@pytest.mark.slow
async def test_a_frozen_broker_is_noticed_and_an_idle_one_is_not_taken_for_it(tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "_TICK_SECONDS", 0.1)
    with broker_process(tmp_path) as broker:
        async with connect(tmp_path) as client, client.resume(JOBS, "group") as reader:
            reading = asyncio.create_task(reader.read())
            assert (await asyncio.wait([reading], timeout=1.5))[1]
            broker.send_signal(signal.SIGSTOP)
            await client.publish(TRAFFIC, b"its receipt is ignored")
            with pytest.raises(Unavailable, match="has not answered"):
                await asyncio.wait_for(reading, PATIENCE_SECONDS)
            broker.send_signal(signal.SIGCONT)
            await send(client, JOBS, b"a")
            assert await values(reader, 1) == [b"a"]


def test_traffic_crosses_the_socket_on_uvloop_in_a_folder_with_a_long_path(tmp_path):
    folder, sent = tmp_path / ("long" * 50), numbered(200, size=131_072)

    async def echo():
        async with Broker(folder), connect(folder) as client, client.tail(TRAFFIC, 0) as tail:
            await send(client, TRAFFIC, *sent)
            return await values(tail, len(sent))

    assert list(map(hash, uvloop.run(echo()))) == list(map(hash, sent))


async def test_only_this_user_can_connect_or_read_the_files(tmp_path):
    async with Broker(tmp_path):
        assert (tmp_path / frames.SOCKET_NAME).is_socket()
        assert {file.stat().st_mode & 0o777 for file in tmp_path.iterdir()} == {0o600}


async def test_a_client_that_sends_nonsense_is_dropped_alone(tmp_path):
    async with Broker(tmp_path), connect(tmp_path) as client, client.tail(TRAFFIC, 0) as tail:
        with frames.address(tmp_path) as name:
            incoming, outgoing = await asyncio.open_unix_connection(name)
        outgoing.write(b"GET / HTTP/1.1\r\n\r\n")
        assert await incoming.read() == b""
        outgoing.close()
        await send(client, TRAFFIC, b"a")
        assert await values(tail, 1) == [b"a"]


async def test_records_leave_the_disk_when_every_group_has_committed_them(tmp_path):
    async with Broker(tmp_path) as broker, broker.resume(JOBS, "fast") as fast, broker.resume(JOBS, "slow"):
        await send(broker, JOBS, b"a", b"b")
        await fast.commit((await take(fast, 2))[-1])
    assert await records_on_disk(tmp_path) == 2
    async with Broker(tmp_path) as broker, broker.resume(JOBS, "slow") as slow:
        await slow.commit((await take(slow, 2))[-1])
    assert await records_on_disk(tmp_path) == 0
    async with Broker(tmp_path) as broker, broker.resume(JOBS, "fast") as fast:
        await send(broker, JOBS, b"c")
        assert [(record.value, record.offset) for record in await take(fast, 1)] == [(b"c", 2)]


@pytest.mark.parametrize("topic", [JOBS, TRAFFIC], ids=["durable", "transient"])
async def test_a_topic_over_its_cap_drops_its_oldest(tmp_path, topic, caplog):
    sent = numbered(30, size=100_000)
    async with Broker(tmp_path, SMALL) as broker, broker.resume(topic, "group") as stalled:
        await send(broker, topic, *sent)
        async with broker.resume(topic, "group") as successor:
            for reader in (stalled, successor):
                assert [int(value) for value in await values(reader, 10)] == list(range(20, 30))
    assert await records_on_disk(tmp_path) == (10 if topic.durable else 0)
    assert caplog.text.count("dropping the oldest") == 1


async def test_a_transient_topic_that_is_only_tailed_keeps_nothing(tmp_path):
    async with Broker(tmp_path) as broker:
        await send(broker, TRAFFIC, b"before")
        async with broker.tail(TRAFFIC, 0):
            await send(broker, TRAFFIC, b"during")
        await send(broker, TRAFFIC, b"after")
        async with broker.resume(TRAFFIC, "group") as reader:
            await send(broker, TRAFFIC, b"kept")
            assert await values(reader, 1) == [b"kept"]


async def test_a_tail_that_stops_reading_is_cut_off_alone(tmp_path):
    async with (
        Broker(tmp_path, SMALL) as broker,
        connect(tmp_path) as client,
        client.tail(TRAFFIC, 0) as stalled,
        client.tail(TRAFFIC, 0) as keen,
    ):
        for value in numbered(30, size=100_000):
            await send(broker, TRAFFIC, value)
            assert await values(keen, 1) == [value]
        with pytest.raises(Unavailable, match="cut off"):
            await stalled.read()


async def test_a_record_that_cannot_be_written_fails_with_all_behind_it(tmp_path, monkeypatch):
    async def full(*_):
        raise Unavailable("The disk is full.")

    async with Broker(tmp_path) as broker:
        with monkeypatch.context() as patch:
            patch.setattr(SqliteStore, "commit", full)
            await broker.publish(JOBS, b"a")
        with pytest.raises(Unavailable, match="disk is full"):
            await send(broker, JOBS, b"b")
        await send(broker, JOBS, b"a", b"b")
    async with Broker(tmp_path) as broker, broker.resume(JOBS, "group") as reader:
        assert await values(reader, 2) == [b"a", b"b"]
