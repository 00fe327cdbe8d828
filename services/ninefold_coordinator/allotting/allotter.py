"""Gives the quota the open jobs and the machines, and asks it again only when one of them has changed."""

import time
from collections.abc import Iterable
from dataclasses import dataclass

from ninefold.spec.cluster import Placement
from ninefold.spec.resources import UNLIMITED, Amounts
from ninefold.spec.settings import Settings
from ninefold.work.machine import Machine
from ninefold_coordinator import life
from ninefold_coordinator.allotting.placement import Node, Room
from ninefold_coordinator.allotting.quota import OVERDUE_AFTER, Allotment, Claim, allot
from ninefold_coordinator.allotting.requests import claim_of
from ninefold_coordinator.job import Job

POOL = "processes"
"""Without Kubernetes, all machines count as one node."""


@dataclass(frozen=True)
class Supply:
    nodes: tuple[Node, ...]
    limit: Amounts = UNLIMITED


class Allotter:
    def __init__(self, settings: Settings) -> None:
        self.supply: Supply | None = None
        """None while it is not known, and then no job starts or gives way."""
        self.problem: str | None = None
        self._settings = settings
        self._waiting_since: dict[str, float] = {}
        self._last: tuple[Supply, list[Claim], Allotment] | None = None

    def pool(self, machines: Iterable[Machine]) -> None:
        measured = Amounts(bandwidth=UNLIMITED.bandwidth)
        for machine in {machine.name: machine for machine in machines}.values():
            measured = measured.plus(machine.amounts())
        self.supply = Supply((Node(POOL, self._settings.capacity.amounts(measured)),))

    def decide(self, jobs: Iterable[Job]) -> Allotment:
        claims, settings = self._claims(jobs), self._settings
        if self.supply is None:
            why = f"Kubernetes: {self.problem}" if self.problem else "a look at the cluster's nodes"
            return Allotment(waiting=dict.fromkeys((claim.job for claim in claims), why))
        if self._last is None or self._last[:2] != (self.supply, claims):
            limit = settings.capacity.amounts(UNLIMITED)._replace(slots=settings.jobs.concurrent)
            allotment = allot(claims, self._room(self.supply, claims), limit.least(self.supply.limit), settings.teams)
            self._last = self.supply, claims, allotment
        return self._last[2]

    def reseat(self, job: Job, others: Iterable[Job]) -> None:
        """Before its pods are made, since a node that it booked may have gone or filled."""
        if self.supply is not None:
            own, claims = claim_of(job, self._settings), [claim_of(other, self._settings) for other in others]
            room = self._room(self.supply, [own, *claims])
            for claim in claims:
                room.take(claim.each, claim.seats or ())
            if not (own.seats and room.has(own.each, own.seats)):
                job.seats = list(room.place(own.each, own.workers) or job.seats)

    def _claims(self, jobs: Iterable[Job]) -> list[Claim]:
        now, since, claims = time.time(), {}, []
        for job in jobs:
            if job.own.slot:
                claims.append(claim_of(job, self._settings))
            elif life.wants_slot(job) and now >= job.ask_again_at:
                since[job.id] = self._waiting_since.get(job.id, now)
                claims.append(claim_of(job, self._settings, overdue=now >= since[job.id] + OVERDUE_AFTER))
        self._waiting_since = since
        return sorted(claims, key=lambda claim: claim.job)

    def _room(self, supply: Supply, claims: list[Claim]) -> Room:
        cluster = self._settings.kubernetes
        weights = cluster.placement if cluster else Placement(affinity=0, mixed=0, cool=0)
        return Room(supply.nodes, weights, [claim.each for claim in claims if claim.each.gpus])
