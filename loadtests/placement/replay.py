"""Runs jobs in virtual time: the coordinator's own code allots, the scheduler binds, and the model says how long."""

import math
from collections import Counter, deque
from dataclasses import dataclass

from loadtests.placement import model
from loadtests.placement.mixes import GPU_WORKER, SHARES, WINDOW, Job
from ninefold.spec.cluster import Team
from ninefold.spec.resources import UNLIMITED, Amounts
from ninefold_coordinator.scheduling.placement import Capacity
from ninefold_coordinator.scheduling.quota import OVERDUE_AFTER, Claim, schedule

TICK = 10
"""Seconds between decisions."""
SURVEY_EVERY = 60
GIVE_UP = 10 * WINDOW


@dataclass
class Run:
    job: Job
    steps_left: float
    waiting_since: float
    seats: tuple[str, ...] | None = None
    starting_for: float = 0
    leaves_in: float = math.inf
    step_seconds: float = 0
    ran: float = 0
    ended: float | None = None

    @property
    def waited(self):
        return self.ended - self.job.submitted - self.ran

    def claim(self, now):
        job, shape = self.job, self.job.shape
        each = Amounts(1000 * shape.cpus, shape.memory_gib * 2**30, shape.gpus)
        overdue = self.seats is None and now >= self.waiting_since + OVERDUE_AFTER
        rank = (0, job.submitted, job.name)
        return Claim(job.name, job.team, each, shape.workers, rank, self.seats, self.leaves_in < math.inf, overdue)


class Replay:
    """`sums` adds up seconds of shares of the cluster during the window, and counts events."""

    def __init__(self, scheduling, machines, jobs, placement, *, borrow):
        self.scheduling, self.placement = scheduling, placement
        self.machines = {machine.name: machine for machine in machines}
        self.teams = {name: Team(share=share, borrow=borrow) for name, share in SHARES.items()}
        self.runs = [Run(job, job.steps, job.submitted) for job in jobs]
        self.open, self.now, self.sums = {}, 0, Counter()
        scheduling.use(placement)

    def run(self):
        coming, decided = deque(self.runs), None
        while coming or self.open:
            if self.now > GIVE_UP:
                raise RuntimeError(f"{len(self.open)} jobs never ended.")
            while coming and coming[0].job.submitted <= self.now:
                self.open[coming[0].job.name] = coming[0]
                coming.popleft()
            if self.now % SURVEY_EVERY == 0 and (coming or any(run.seats is None for run in self.open.values())):
                self.supply = self.scheduling.supply(self._busy_threads())
                self.total = Capacity(self.supply.nodes, self.placement).total
            claims = [run.claim(self.now) for run in self.open.values()]
            if claims != decided and any(claim.seats is None for claim in claims):
                decided = claims if self._decide(claims) else None
            if self.now < WINDOW:
                self._count()
            self._advance()
        return self

    def _decide(self, claims):
        """Whether all that was granted has started."""
        room = Capacity(self.supply.nodes, self.placement, [claim.each for claim in claims if claim.each.gpus])
        allocation = schedule(claims, room, UNLIMITED, self.teams)
        for name in allocation.recalled:
            self.open[name].leaves_in = model.stop_seconds(self.open[name].step_seconds)
            self.sums["pre-emptions"] += 1
        for name, seats in allocation.granted.items():
            run = self.open[name]
            run.seats = self.scheduling.start(run.job, seats)
            self.sums["false starts"] += run.seats is None
            run.starting_for = model.start_seconds(run.job.shape, run.job.steps, resumed=run.steps_left < run.job.steps)
        return all(self.open[name].seats for name in allocation.granted)

    def _busy_threads(self):
        threads = {name: machine.tenant_load(self.now) for name, machine in self.machines.items()}
        for run in self.open.values():
            for seat in run.seats or ():
                threads[seat] += run.job.shape.cpus
        return threads

    def _advance(self):
        loads = {name: threads / self.machines[name].cpus for name, threads in self._busy_threads().items()}
        for run in [run for run in self.open.values() if run.seats]:
            run.step_seconds = model.step_seconds(run.job.shape, [self.machines[seat] for seat in run.seats], loads)
            needed = run.starting_for + run.steps_left * run.step_seconds
            spent = min(TICK, needed, run.leaves_in)
            run.steps_left -= max(0, spent - run.starting_for) / run.step_seconds
            run.starting_for, run.leaves_in = max(0, run.starting_for - spent), run.leaves_in - spent
            run.ran += spent
            if spent == needed:
                run.ended = self.now + spent
                del self.open[run.job.name]
            if spent == needed or run.leaves_in <= 0:
                self.scheduling.stop(run.job)
                run.seats, run.leaves_in, run.waiting_since = None, math.inf, self.now + spent
        self.now += TICK

    def _count(self):
        """A team is due what it asks for, up to its share. A GPU is stranded if a worker would not fit beside it."""
        asked, held = ({team: Amounts() for team in SHARES} for _ in range(2))
        free = {node.name: node.size.plus(node.others, -1) for node in self.supply.nodes if node.size.gpus}
        for claim in (run.claim(self.now) for run in self.open.values()):
            asked[claim.team] = asked[claim.team].plus(claim.need)
            held[claim.team] = held[claim.team].plus(claim.need, claim.seats is not None)
            for seat in claim.seats or ():
                if seat in free:
                    free[seat] = free[seat].plus(claim.each, -1)
        total = self.total
        for team, share in SHARES.items():
            self.sums["cpus"] += TICK * held[team].millicpus / total.millicpus
            self.sums["gpus"] += TICK * held[team].gpus / total.gpus
            wanted, got = (max(own[team][kind] / total[kind] for kind in range(3)) for own in (asked, held))
            self.sums["held", team] += TICK * got
            self.sums["due", team] += TICK * min(wanted, share)
            self.sums["served", team] += TICK * min(got, share)
        for own in free.values():
            usable = min(own.millicpus // (1000 * GPU_WORKER.cpus), own.memory // (GPU_WORKER.memory_gib * 2**30))
            self.sums["stranded"] += TICK * max(0, own.gpus - usable) / total.gpus
