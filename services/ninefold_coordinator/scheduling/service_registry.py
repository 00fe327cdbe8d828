"""Which of the party's services are alive, by their heartbeats."""

import logging
import time

from ninefold.party.liveness import Watch
from ninefold.party.machine import Machine
from ninefold.party.party import Party
from ninefold.party.records import Heartbeat

MOST_LOST = 20
log = logging.getLogger(__name__)


class ServiceRegistry:
    def __init__(self, party: Party) -> None:
        self.services: set[str] = set()
        self.machines: list[Machine] = []
        self.trainers: list[Machine] = []
        """Each trainer's machine, as that trainer sees it."""
        self._party = party
        self._watch = Watch()
        self._alive: set[str] = set()

    async def call(self) -> None:
        """Lists the dead services as lost. One that was only frozen writes its heartbeat again when it wakes."""
        alive, services, machines, trainers = set(), set(), [], []
        timeout = self._party.settings.timeouts.service_seconds
        for instance, heartbeat in (await self._party.heartbeats.all()).items():
            if self._watch.still_for(instance, heartbeat.beat, time.monotonic()) < timeout:
                alive.add(instance)
                services.add(heartbeat.service)
                machines += [heartbeat.machine] if heartbeat.machine else []
                trainers += [heartbeat.machine] if heartbeat.machine and heartbeat.service == "trainer" else []
            else:
                log.warning("%s has sent no heartbeat for %g seconds, and is taken for dead", instance, timeout)
                await self._lose(instance, heartbeat)
        for instance in alive - self._alive:
            await self._party.lost.put(instance, None)
        self._alive, self.services, self.machines, self.trainers = alive, services, machines, trainers

    async def _lose(self, instance: str, heartbeat: Heartbeat) -> None:
        party = self._party
        earlier = sorted((await party.lost.all()).items(), key=lambda item: -item[1].time)
        dropped = (party.lost.write(one, None) for one, _ in earlier[MOST_LOST - 1 :] if one != instance)
        await party.store.commit(
            party.heartbeats.write(instance, None), party.lost.write(instance, heartbeat), *dropped
        )
        self._watch.forget(instance)
