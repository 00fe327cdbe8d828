"""Which of the party's services are alive, by their heartbeats."""

import logging
import time

from ninefold.party.liveness import Watch
from ninefold.party.machine import Machine
from ninefold.party.party import Party

log = logging.getLogger(__name__)


class ServiceRegistry:
    def __init__(self, party: Party) -> None:
        self.services: set[str] = set()
        self.machines: list[Machine] = []
        self.trainers: list[Machine] = []
        """Each trainer's machine, as that trainer sees it."""
        self._party = party
        self._watch = Watch()

    async def call(self) -> None:
        """Removes the dead services. One that was only frozen writes its heartbeat again when it wakes."""
        services, machines, trainers = set(), [], []
        timeout = self._party.settings.timeouts.service_seconds
        for instance, heartbeat in (await self._party.heartbeats.all()).items():
            if self._watch.still_for(instance, heartbeat.beat, time.monotonic()) < timeout:
                services.add(heartbeat.service)
                machines += [heartbeat.machine] if heartbeat.machine else []
                trainers += [heartbeat.machine] if heartbeat.machine and heartbeat.service == "trainer" else []
            else:
                log.warning("%s has sent no heartbeat for %g seconds, and is taken for dead", instance, timeout)
                await self._party.heartbeats.put(instance, None)
                self._watch.forget(instance)
        self.services, self.machines, self.trainers = services, machines, trainers
