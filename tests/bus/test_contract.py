"""What every bus promises. conftest.py holds the back ends."""

import asyncio
import contextlib
import os

import pytest

from ninefold.bus.base import MAX_RECORD_BYTES, Topic
from ninefold.bus.limits import MAX_KEY_BYTES
from ninefold.errors import Unavailable
from tests.bus.reading import numbered, persist, send, take, until, values

both_kinds = pytest.mark.parametrize("durable", [True, False], ids=["durable", "transient"])
both_groups = pytest.mark.parametrize("way", ["resume", "share"])


@both_kinds
@both_groups
async def test_records_wait_in_order_for_the_first_reader(backend, topic, durable, way):
    jobs, sent = topic(durable=durable), numbered(500)
    await send(backend.connect(), jobs, *sent)
    async with getattr(backend.connect(), way)(jobs, jobs.name) as reader:
        records = await take(reader, len(sent))
    assert [record.value for record in records] == sent
    assert [record.offset for record in records] == sorted({record.offset for record in records})


async def test_keys_values_and_partitions_come_back_as_sent(bus, topic):
    jobs, sent = topic(3), [(None, b"a", 0), (b"", b"", 1), (b"\x00k", bytes(range(256)), 2)]
    for key, value, partition in sent:
        await send(bus, jobs, value, key=key, partition=partition)
    async with bus.resume(jobs, "group") as reader:
        assert {(record.key, record.value, record.partition) for record in await take(reader, 3)} == set(sent)


@both_kinds
async def test_large_and_small_records_keep_their_order(bus, topic, durable):
    jobs = topic(durable=durable)
    sent = [os.urandom(size) for size in (MAX_RECORD_BYTES, 1, 131_072, MAX_RECORD_BYTES, 0, 140_000) * 10]
    await send(bus, jobs, *sent, key=bytes(MAX_KEY_BYTES))
    async with bus.resume(jobs, "group") as reader:
        assert list(map(hash, await values(reader, len(sent)))) == list(map(hash, sent))


async def test_what_kafka_would_refuse_is_refused(bus, topic):
    jobs = topic(2)
    with pytest.raises(ValueError, match="over the limit"):
        await bus.publish(jobs, bytes(MAX_RECORD_BYTES + 1))
    with pytest.raises(ValueError, match="over the limit"):
        await bus.publish(jobs, b"", key=bytes(MAX_KEY_BYTES + 1))
    with pytest.raises(ValueError, match="no partition 2"):
        await bus.publish(jobs, b"", partition=2)
    with pytest.raises(ValueError, match="no partition -1"):
        bus.tail(jobs, -1)
    with pytest.raises(ValueError, match="cannot name a topic"):
        bus.resume(Topic("a/b"), "group")


@both_kinds
@both_groups
async def test_a_successor_reads_again_what_was_not_committed(backend, bus, topic, durable, way):
    jobs = topic(2, durable)
    await send(bus, jobs, b"a", b"b", b"c")
    await send(bus, jobs, b"x", partition=1)
    async with getattr(bus, way)(jobs, jobs.name) as reader:
        records = {record.value: record for record in await take(reader, 4)}
        await reader.commit(records[b"b"])
        await reader.commit(records[b"a"])  # which does not go back
    async with getattr(backend.connect(), way)(jobs, jobs.name) as successor:
        assert sorted(await values(successor, 2)) == [b"c", b"x"]


async def test_a_successor_does_not_wait_for_a_reader_that_is_stuck(backend, bus, topic):
    jobs = topic()
    await send(bus, jobs, b"a")
    async with bus.resume(jobs, "group") as stuck, backend.connect().resume(jobs, "group") as successor:
        assert await values(stuck, 1) == await values(successor, 1) == [b"a"]


async def test_each_group_has_its_own_place(bus, topic):
    jobs = topic()
    async with bus.resume(jobs, "slow"):
        await send(bus, jobs, b"a")
    async with bus.resume(jobs, "fast") as fast:
        await fast.commit(*await take(fast, 1))
    async with bus.resume(jobs, "slow") as slow:
        assert await values(slow, 1) == [b"a"]


async def test_members_divide_the_partitions_and_inherit_from_one_that_leaves(backend, bus, topic):
    tasks = topic(4)

    async def partitions_of(reader, marker):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0.2):
                return {record.partition for record in await reader.read() if record.value == marker}
        return set()

    async with bus.share(tasks, tasks.name) as first:
        async with backend.connect().share(tasks, tasks.name) as second:
            for marker in numbered(100):  # until the group has settled
                for partition in range(4):
                    await send(bus, tasks, marker, partition=partition)
                ours, theirs = set(), set()
                while len(ours | theirs) < 4:
                    ours |= await partitions_of(first, marker)
                    theirs |= await partitions_of(second, marker)
                if len(ours) == len(theirs) == 2:
                    break
            assert len(ours) == len(theirs) == 2
        while not theirs <= ours:
            ours |= await partitions_of(first, marker)


@both_kinds
async def test_every_tail_sees_its_partition_from_the_moment_it_enters(backend, bus, topic, durable):
    inbox = topic(2, durable)
    await send(bus, inbox, b"before", partition=1)
    async with bus.tail(inbox, 1) as first, backend.connect().tail(inbox, 1) as second:
        await send(bus, inbox, b"elsewhere", partition=0)
        await send(bus, inbox, b"a", b"b", partition=1)
        records = await take(first, 2)
        await first.commit(records[-1])
        assert [record.value for record in records] == await values(second, 2) == [b"a", b"b"]


@pytest.mark.parametrize("way", ["resume", "tail"])
async def test_cancelling_a_read_loses_nothing(bus, topic, way):
    inbox, sent, seen = topic(durable=False), numbered(200), []
    async with bus.tail(inbox, 0) if way == "tail" else bus.resume(inbox, "group") as reader:
        for number, value in enumerate(sent):
            reading = asyncio.create_task(reader.read())
            await asyncio.sleep(0)
            await bus.publish(inbox, value)
            for _ in range(number % 12):  # so that it is cancelled at every stage
                await asyncio.sleep(0)
            reading.cancel()
            with contextlib.suppress(asyncio.CancelledError):
                seen += [record.value for record in await reading]
        assert seen + await values(reader, len(sent) - len(seen)) == sent


async def test_a_record_arrives_though_its_receipt_is_cancelled(bus, topic):
    jobs = topic()
    asyncio.ensure_future(await bus.publish(jobs, b"a")).cancel()
    await send(bus, jobs, b"b")
    async with bus.resume(jobs, "group") as reader:
        assert await values(reader, 2) == [b"a", b"b"]


async def test_closing_sends_what_is_in_line_and_ends_what_waits(backend, bus, topic):
    jobs = topic()
    async with bus.tail(topic(), 0) as idle:
        waiting = asyncio.create_task(idle.read())
        await asyncio.sleep(0)
        for value in numbered(50):
            await bus.publish(jobs, value)
        await bus.close()
        with pytest.raises(Unavailable):
            await waiting
    with pytest.raises(Unavailable):
        await send(bus, jobs, b"late")
    await backend.close()
    await backend.start()
    async with backend.connect().resume(jobs, "group") as reader:
        assert await values(reader, 50) == numbered(50)


async def test_durable_records_and_commits_outlive_the_server(backend, bus, topic):
    jobs = topic()
    await send(bus, jobs, b"done", b"due", key=b"key")
    async with bus.resume(jobs, "group") as reader:
        done, due = await take(reader, 2)
        await reader.commit(done)
        async with backend.outage():
            calls = [send(bus, jobs, b"unsure"), reader.read(), reader.commit(due)]
            assert [type(each) for each in await asyncio.gather(*calls, return_exceptions=True)] == [Unavailable] * 3
    bus = backend.connect()
    await persist(lambda: send(bus, jobs, b"new"))
    for _ in range(40):  # a broker that has just started may not show its commits yet, which only causes repeats
        async with bus.resume(jobs, "group") as reader:
            if (first := (await take(reader, 1))[0]) != done:
                break
        await asyncio.sleep(0.25)
    assert first == due
    async with bus.resume(jobs, "group") as reader:
        assert [value for value in await until(reader, b"new") if value != b"unsure"] == [b"due", b"new"]


async def test_records_are_read_by_their_offsets_any_number_of_times(backend, topic):
    log, bus, large = topic(3), backend.connect(), [os.urandom(400_000) for _ in range(7)]
    assert await bus.offsets(log) == [range(0)] * 3
    for partition, sent in (0, numbered(50)), (2, large):
        await asyncio.gather(*[await bus.publish(log, value, partition=partition) for value in sent])
    assert await bus.offsets(log) == [range(50), range(0), range(7)]
    for few, more in (range(10), range(6)), (range(10, 50), range(6, 7)), (range(5, 6), range(0)):
        records = await bus.fetch(log, [few, range(0), more])
        assert [record.value for record in records] == [numbered(50)[at] for at in few] + [large[at] for at in more]
        assert [record.offset for record in records] == [*few, *more]
    assert await bus.fits(topic(), 1000, 0)


async def test_a_bus_that_says_it_has_blanked_records_has_done_so_for_good(backend, bus, topic):
    await send(bus, log := topic(), *numbered(4))
    expected = numbered(4)
    if await bus.blank(log, [0, 3, 99]):
        expected[0] = expected[3] = b""
        async with backend.outage():
            pass
    bus = backend.connect()
    assert await bus.offsets(log) == [range(4)]
    assert [record.value for record in await bus.fetch(log, [range(4)])] == expected
