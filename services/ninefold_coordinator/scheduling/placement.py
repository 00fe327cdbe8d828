"""Chooses nodes for all of a job's workers at once, which a scheduler that sees one pod at a time cannot."""

import copy
import heapq
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ninefold.spec.cluster import Placement
from ninefold.spec.resources import NOTHING, Amounts

Seats = tuple[str, ...]
"""The node of each worker, by rank."""

BESIDE_A_GPU = Amounts(millicpus=2000, memory=8 * 2**30)
"""What is kept for each free GPU, until a job shows what it needs."""
_TIE = 1e-3


@dataclass(frozen=True)
class Node:
    name: str
    size: Amounts
    others: Amounts = NOTHING
    """What is requested by pods that are not this party's workers."""
    rack: str | None = None
    unrequested: Amounts = NOTHING
    """By how much its measured load exceeds all that is requested on it."""


class Capacity:
    """Nodes, and what this party's jobs have booked on them."""

    def __init__(self, nodes: Iterable[Node], weights: Placement, gpu_workers: Sequence[Amounts] = ()) -> None:
        """`gpu_workers` are what the known jobs with GPUs ask for each worker."""
        self._nodes = {node.name: node for node in nodes}
        self._weights = weights
        self._empty = {name: node.size.plus(node.others, -1).most(NOTHING) for name, node in self._nodes.items()}
        self._free = dict(self._empty)
        self._beside_a_gpu = BESIDE_A_GPU
        possible = {one for one in set(gpu_workers) if any(empty.holds(one) for empty in self._empty.values())}
        if counted := [one for one in gpu_workers if one in possible]:
            each = sorted(Amounts(one.millicpus / one.gpus, one.memory / one.gpus) for one in counted)
            self._beside_a_gpu = each[len(each) // 2]
        self.total = Amounts(*map(sum, zip(*self._empty.values(), strict=True)))
        self._must_strand: dict[tuple[Amounts, int], bool] = {}

    def copy(self, *, emptied: bool = False) -> "Capacity":
        twin = copy.copy(self)
        twin._free = dict(self._empty if emptied else self._free)
        return twin

    def take(self, each: Amounts, seats: Seats, times: int = 1) -> None:
        """A node may be overbooked, or gone."""
        for name in seats:
            if name in self._free:
                self._free[name] = self._free[name].plus(each, -times)

    def has(self, each: Amounts, seats: Seats) -> bool:
        return all(name in self._free and _count(self._free[name], each) >= seats.count(name) for name in set(seats))

    def fits(self, each: Amounts, workers: int) -> bool:
        return any(places >= workers for places in itertools.accumulate(n for _, n in self._places(each, workers)))

    def place(self, each: Amounts, workers: int) -> Seats | None:
        """Chooses the best of three placements: all on one node, all in one rack, or each worker on its best node."""
        places = {name: count for name, count in self._places(each, workers) if count}
        if sum(places.values()) < workers:
            return None
        groups = [list(places)]
        if self._weights.affinity and workers > 1:
            racks: dict[str | None, list[str]] = {}
            for name in places:
                racks.setdefault(self._nodes[name].rack, []).append(name)
            groups += [*racks.values(), *([name] for name in places)]
        plans = (
            self._fill(group, places, each, workers)
            for group in groups
            if sum(map(places.__getitem__, group)) >= workers
        )
        return max(plans, key=lambda plan: plan[0])[1]

    def nearest(self, each: Amounts, workers: int) -> Seats | None:
        """For a job that does not fit yet, gives the nodes on which the least has to end."""
        costs = [
            (max(_shares(each.times(count).plus(self._free[name], -1), self._nodes[name].size)), name)
            for name, places in self.copy(emptied=True)._places(each, workers)
            for count in range(1, places + 1)
        ]
        return tuple(name for _, name in heapq.nsmallest(workers, costs)) if len(costs) >= workers else None

    def _places(self, each: Amounts, workers: int) -> Iterator[tuple[str, int]]:
        """How many of the workers each node can take."""
        sparing = bool(self._weights.mixed) and not each.gpus
        if sparing and (each, workers) not in self._must_strand:
            spare = (_count(self._spare(free), each) for free in self._empty.values())
            self._must_strand[each, workers] = sum(spare) < workers
        sparing = sparing and not self._must_strand[each, workers]
        for name, free in self._free.items():
            yield name, int(min(_count(self._spare(free) if sparing else free, each), workers))

    def _spare(self, free: Amounts) -> Amounts:
        return free.plus(self._beside_a_gpu, -int(free.gpus)) if 0 < free.gpus < math.inf else free

    def _fill(self, group: list[str], places: dict[str, int], each: Amounts, workers: int) -> tuple[float, Seats]:
        """Seats one worker after another in a group of nodes, and scores the whole."""
        seats: list[str] = []
        score, together = 0.0, self._weights.affinity / 4
        heap = [(-self._score(name, each, 1), name, 1) for name in group]
        heapq.heapify(heap)
        while len(seats) < workers:
            _, name, count = heapq.heappop(heap)
            seats.append(name)
            score += self._score(name, each, count) / workers
            if count < places[name]:
                heapq.heappush(heap, (-self._score(name, each, count + 1) - together, name, count + 1))
        nodes, racks = set(seats), {self._nodes[name].rack or name for name in seats}
        closeness = (1 / len(nodes) + (len(racks) == 1)) / 2
        return score + self._weights.affinity * closeness, tuple(seats)

    def _score(self, name: str, each: Amounts, count: int) -> float:
        """Scores a node for the last of so many workers. Each strategy gives 0 to 1."""
        node, after = self._nodes[name], self._free[name].plus(each, -count)
        requested = node.size.plus(after, -1)
        score = -_TIE * max(_shares(requested, node.size)[:2])
        if self._weights.cool:
            heat = max(_shares(requested.plus(node.unrequested), node.size)[:2])
            score += self._weights.cool * (1 - min(heat, 2) ** 2)
        if self._weights.mixed and node.size.gpus:
            served = min(after.gpus, _count(after, self._beside_a_gpu))
            score += self._weights.mixed * (served / after.gpus if after.gpus > 0 else 1)
        return score


def _count(free: Amounts, each: Amounts) -> float:
    """How many such workers fit."""
    count = math.inf
    for own, asked in zip(free, each, strict=True):
        if asked and own != math.inf:
            if own < asked:
                return 0
            count = min(count, own // asked)
    return count


def _shares(part: Amounts, whole: Amounts) -> list[float]:
    return [own / size if 0 < size < math.inf else 0 for own, size in zip(part, whole, strict=True)]
