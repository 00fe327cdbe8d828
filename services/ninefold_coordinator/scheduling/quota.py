"""Decides which waiting jobs start, and which running ones give way. It reads no clock, and keeps nothing.

Teams take turns by weighted dominant resource fairness (Ghodsi et al., NSDI 2011). Jobs within their team's guaranteed
share go first, and may recall what others have borrowed. Then the rest borrow what is idle.
"""

import copy
import math
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ninefold.spec.cluster import Team
from ninefold.spec.resources import NOTHING, Amounts
from ninefold_coordinator.scheduling.placement import Capacity, Seats

NO_TEAM = ""
"""Jobs without a team have the share that the teams leave."""
OVERDUE_AFTER = 300.0
"""Until then, smaller jobs may pass one that does not fit."""
_LEAST_SHARE = 1e-6


@dataclass(frozen=True)
class Claim:
    job: str
    team: str
    each: Amounts
    workers: int
    rank: tuple[int, float, str]
    """The job with the least rank starts first, and is preempted last."""
    seats: Seats | None = None
    """The node of each worker, or None while the job waits."""
    leaving: bool = False
    overdue: bool = False

    @property
    def need(self) -> Amounts:
        return self.each.times(self.workers)._replace(slots=1)

    def words(self) -> str:
        return f"{self.workers} workers of {self.each.words()} each" if self.workers > 1 else self.each.words()


@dataclass
class Allocation:
    granted: dict[str, Seats] = field(default_factory=dict)
    recalled: dict[str, str] = field(default_factory=dict)
    """The jobs to preempt, each with the team that needs its share back."""
    waiting: dict[str, str] = field(default_factory=dict)
    """What each job waits for. One that lacks only a slot is left out."""


def schedule(claims: Sequence[Claim], room: Capacity, limit: Amounts, teams: Mapping[str, Team]) -> Allocation:
    """`room` has no bookings yet. `limit` is the most that all jobs may hold, with their slots."""
    return _Round(claims, room, limit, teams).run()


def never(claim: Claim, room: Capacity, limit: Amounts, teams: Mapping[str, Team]) -> str | None:
    """What a job would lack even if nothing else ran."""
    return _Round([], room, limit, teams).never(claim)


def team_words(team: str) -> str:
    return f'the team "{team}"' if team else "the jobs of no team"


class _Stock:
    def __init__(self, room: Capacity, total: Amounts) -> None:
        self.room, self.free = room, total

    def copy(self) -> "_Stock":
        return _Stock(self.room.copy(), self.free)

    def take(self, claim: Claim, seats: Seats | None = None, times: int = 1) -> None:
        self.room.take(claim.each, seats or claim.seats or (), times)
        self.free = self.free.plus(claim.need, -times)

    def fits(self, claim: Claim) -> bool:
        return self.free.holds(claim.need) and self.room.fits(claim.each, claim.workers)


class _Round:
    def __init__(self, claims: Sequence[Claim], room: Capacity, limit: Amounts, teams: Mapping[str, Team]) -> None:
        rest = Team(share=max(0.0, 1 - sum(team.share for team in teams.values())))
        self._teams = {NO_TEAM: rest, **teams}
        self._total = limit.least(room.total._replace(slots=math.inf))
        self._empty, self._stock = _Stock(room, self._total), _Stock(room.copy(), self._total)
        self._used: dict[str, Amounts] = defaultdict(Amounts)
        self._waiting = sorted((claim for claim in claims if claim.seats is None), key=lambda claim: claim.rank)
        self._staying = [claim for claim in claims if claim.seats is not None and not claim.leaving]
        self._leaving = [claim for claim in claims if claim.seats is not None and claim.leaving]
        for claim in (*self._staying, *self._leaving):
            self._stock.take(claim)
        for claim in self._staying:
            self._used[claim.team] = self._used[claim.team].plus(claim.need)
        self._settled: set[str] = set()
        self._kept_for: str | None = None
        self._result = Allocation()

    def run(self) -> Allocation:
        held_up = set()
        for claim in self._in_turn():
            if claim.team in held_up or (self._guaranteed(claim) and (self._grant(claim) or self._recall_for(claim))):
                continue
            if self._may_wait_for_room(claim):
                held_up.add(claim.team)
        for claim in self._in_turn():
            allowed = self._teams[claim.team].borrow or self._guaranteed(claim)
            if not (allowed and self._grant(claim)):
                if why := self._why(claim, allowed=allowed):
                    self._result.waiting[claim.job] = why
                if self._kept_for is None and self._may_wait_for_room(claim):
                    self._keep_room(claim)
        return self._result

    def never(self, claim: Claim) -> str | None:
        if any(lacking := claim.need.beyond(self._total)):
            return f"{lacking.words()}, which is more than this party has"
        if not self._empty.fits(claim):
            return f"nodes that are large enough for {claim.words()}"
        if not self._teams[claim.team].borrow and any(lacking := claim.need.beyond(self._guarantee(claim.team))):
            return f"{lacking.words()}, which is more than the share of {team_words(claim.team)}, which may not borrow"
        return None

    def _in_turn(self) -> Iterator[Claim]:
        queues: dict[str, deque[Claim]] = defaultdict(deque)
        for claim in self._waiting:
            if claim.job not in self._settled:
                queues[claim.team].append(claim)
        while queues:
            team = min(queues, key=lambda team: (self._level(team, self._used[team]), queues[team][0].rank))
            yield queues[team].popleft()
            if not queues[team]:
                del queues[team]

    def _level(self, team: str, used: Amounts) -> float:
        """The team's dominant share, over its guaranteed one."""
        dominant = max((own / total for own, total in zip(used, self._total, strict=True) if total), default=0)
        return dominant / max(self._teams[team].share, _LEAST_SHARE)

    def _guarantee(self, team: str) -> Amounts:
        """Any share is worth a slot, since no job can use a part of one."""
        share = self._teams[team].share
        own = self._total.times(share * (1 + 1e-9))
        return own.most(Amounts(slots=1)) if share >= _LEAST_SHARE else own

    def _guaranteed(self, claim: Claim) -> bool:
        return self._guarantee(claim.team).plus(self._used[claim.team], -1).holds(claim.need)

    def _grant(self, claim: Claim) -> bool:
        if not self._stock.fits(claim) or (seats := self._stock.room.place(claim.each, claim.workers)) is None:
            return False
        self._result.granted[claim.job] = seats
        self._book(claim, seats)
        return True

    def _book(self, claim: Claim, seats: Seats | None) -> None:
        self._stock.take(claim, seats)
        self._used[claim.team] = self._used[claim.team].plus(claim.need)
        self._settled.add(claim.job)

    def _recall_for(self, claim: Claim) -> bool:
        """Preempts no job that it can do without, and none at all unless that makes room."""
        trial, used, candidates, chosen = self._stock.copy(), copy.copy(self._used), list(self._staying), []
        for leaving in self._leaving:
            trial.take(leaving, times=-1)
        while not trial.fits(claim):
            over = {team: own.beyond(self._guarantee(team)) for team, own in used.items() if team != claim.team}
            candidates = [one for one in candidates if any(over.get(one.team, NOTHING).least(one.need))]
            if not candidates:
                return False
            levels = {team: self._level(team, own) for team, own in used.items()}
            borrower = max(candidates, key=lambda one: (levels[one.team], one.rank))
            candidates.remove(borrower)
            chosen.append(borrower)
            trial.take(borrower, times=-1)
            used[borrower.team] = used[borrower.team].plus(borrower.need, -1)
        for borrower in reversed(chosen):
            trial.take(borrower)
            if not trial.fits(claim):
                trial.take(borrower, times=-1)
                self._staying.remove(borrower)
                self._leaving.append(borrower)
                self._used[borrower.team] = self._used[borrower.team].plus(borrower.need, -1)
                self._result.recalled[borrower.job] = claim.team
        self._book(claim, trial.room.place(claim.each, claim.workers))
        self._result.waiting[claim.job] = "jobs that borrowed its team's share to stop at a checkpoint"
        return True

    def _may_wait_for_room(self, claim: Claim) -> bool:
        """Whether it is overdue, and would fit once its own team's jobs and the borrowers have ended."""
        if not claim.overdue or not self._empty.fits(claim):
            return False
        if not self._teams[claim.team].borrow:
            return self._guarantee(claim.team).holds(claim.need)
        left = self._total
        for team, used in self._used.items():
            left = left if team == claim.team else left.plus(used.least(self._guarantee(team)), -1)
        return left.holds(claim.need)

    def _keep_room(self, claim: Claim) -> None:
        """Room is kept for one job at a time, so that little stands idle."""
        self._kept_for = claim.job
        self._book(claim, self._stock.room.nearest(claim.each, claim.workers))

    def _why(self, claim: Claim, *, allowed: bool) -> str | None:
        if why := self.never(claim):
            return why
        if not allowed:
            return f"the share of {team_words(claim.team)}, which is in use, and which may not borrow"
        lacking = claim.need.beyond(self._stock.free.most(NOTHING))
        if not any(lacking[:-1]) and lacking.slots:
            return None
        what = f"{lacking.words()} to be free" if any(lacking) else f"room on the nodes for {claim.words()}"
        if self._kept_for:
            return f"{what}, after job {self._kept_for}, which has waited long"
        borrows = len(self._teams) > 1 and not self._guaranteed(claim)
        return f"{what}, beyond the share of {team_words(claim.team)}" if borrows else what
