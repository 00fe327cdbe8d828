import asyncio
import time

import pytest

from ninefold.party import liveness
from ninefold.party.home import Home
from ninefold.party.liveness import BLIND_AFTER, Instance, Watch
from ninefold.party.party import join
from ninefold.party.records import Heartbeat
from ninefold.spec.settings import Settings, TimeoutSettings
from ninefold.store.base import Write
from ninefold.tasks import stop
from ninefold_coordinator import overview
from ninefold_coordinator.scheduling.service_registry import MOST_LOST, ServiceRegistry


def test_a_watch_counts_only_the_time_in_which_it_looked():
    watch = Watch()
    assert [watch.still_for("beat", 1, now) for now in (0, 1, 2)] == [0, 1, 2]
    assert watch.still_for("beat", 2, 3) == 0
    assert watch.still_for("beat", 2, 4) == 1
    assert watch.still_for("beat", 2, 4 + BLIND_AFTER) == 0


@pytest.fixture
async def party(tmp_path, monkeypatch):
    monkeypatch.setattr(liveness, "BEAT_EVERY", 0.02)
    home = Home(tmp_path)
    home.create(Settings(name="shop", listen="127.0.0.1:1"))
    async with join(home) as party:
        yield party


def set_timeout(party, seconds):
    timeouts = TimeoutSettings.model_construct(service_seconds=seconds)  # A user could not choose so short a time.
    party.settings = party.settings.model_copy(update={"timeouts": timeouts})


class Replica:
    def __init__(self, party):
        self.instance = Instance(party, "coordinator")
        self.active, self.standing_by, self.deposed = asyncio.Event(), asyncio.Event(), asyncio.Event()
        self.task = asyncio.create_task(self.instance.run(lambda: self.instance.lead(self.work, self.standing_by.set)))

    async def work(self):
        self.active.set()
        try:
            await asyncio.Event().wait()
        finally:
            self.deposed.set()


async def replicas(party):
    first = Replica(party)
    await first.active.wait()
    second = Replica(party)
    await second.standing_by.wait()
    assert not second.active.is_set()
    return first, second


async def test_a_clean_stop_hands_the_lease_over_without_a_wait(party):
    set_timeout(party, float("inf"))
    first, second = await replicas(party)
    await stop(first.task)
    await second.active.wait()
    await stop(second.task)
    assert await party.heartbeats.all() == {}


async def test_a_holder_whose_heartbeat_stops_is_replaced_and_fenced(party, monkeypatch):
    first, second = await replicas(party)
    assert await party.store.commit(first.instance.fence(), Write("jobs", "one", b"first"))

    async def stuck(instance, heartbeat, put=party.heartbeats.put):
        if instance != first.instance.id:
            await put(instance, heartbeat)

    monkeypatch.setattr(party.heartbeats, "put", stuck)
    set_timeout(party, 0.5)
    await second.active.wait()
    set_timeout(party, float("inf"))
    assert not await party.store.commit(first.instance.fence(), Write("jobs", "one", b"too late"))
    assert await party.store.get("jobs", "one") == b"first"
    await first.deposed.wait()
    await stop(first.task, second.task)


async def test_the_latest_lost_instances_are_listed_for_a_day_or_until_they_come_back(party):
    async def lose(instance, age):
        await party.heartbeats.put(instance, Heartbeat(service="trainer", beat=1, time=time.time() - age, pid=0))
        await registry.call()

    async def lost():
        return {one.instance for one in await overview.services(party) if one.lost and not one.alive}

    registry = ServiceRegistry(party)
    set_timeout(party, 0)
    await lose("yesterday's", overview.LOST_SHOWN_FOR + 1)
    assert await lost() == set()
    for number in range(MOST_LOST + 1):
        await lose(str(number), 100 - number)
    assert await lost() == set(await party.lost.all()) == {str(number + 1) for number in range(MOST_LOST)}

    set_timeout(party, float("inf"))
    await lose("1", 0)  # It wakes, and later stops cleanly.
    await party.heartbeats.put("1", None)
    assert "1" not in await lost()
