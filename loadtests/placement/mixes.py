"""The jobs that four teams submit in half an hour, in four mixes."""

import math
import random
from typing import NamedTuple

from loadtests.placement import model
from loadtests.placement.cluster import Machine

WINDOW = 1800
SHARES = {"ads": 0.35, "search": 0.25, "risk": 0.25, "research": 0.15}
MEDIAN_SECONDS, SPREAD, LONGEST_SECONDS = 420, 0.7, 1800
"""Of a job's time on one idle machine, which is log-normal."""
_IDLE = Machine("idle", "rack", 0, 0, 0)


class Shape(NamedTuple):
    """The amounts are of each worker."""

    workers: int
    cpus: int
    memory_gib: int
    gpus: int


class Job(NamedTuple):
    name: str
    team: str
    submitted: float
    shape: Shape
    steps: float


class Mix(NamedTuple):
    cpus: float
    """The share of the cluster's free CPUs that the jobs without GPUs would hold, if each ran on one idle machine."""
    gpus: float
    several: float
    """The share of the jobs with several workers."""
    appetites: tuple[float, ...]
    """Each team's share of the jobs."""
    bursts: bool = False
    """Whether each team submits all its jobs in a quarter of the window."""


GPU_WORKER = Shape(workers=1, cpus=4, memory_gib=32, gpus=1)
MIXES = {
    "cpu-heavy": Mix(cpus=0.7, gpus=0.4, several=0.5, appetites=(0.5, 0.1, 0.2, 0.2)),
    "gpu-heavy": Mix(cpus=0.35, gpus=0.75, several=0.5, appetites=(0.2, 0.25, 0.15, 0.4)),
    "many-workers": Mix(cpus=0.45, gpus=0.45, several=0.95, appetites=(0.35, 0.25, 0.25, 0.15)),
    "bursty": Mix(cpus=0.55, gpus=0.55, several=0.5, appetites=(0.25, 0.25, 0.25, 0.25), bursts=True),
}


def jobs(name, machines, seed):
    """In the order of submission. Those that would have come just before the window all come at its start."""
    mix, draw, found = MIXES[name], random.Random(f"{name} {seed}"), []
    span = WINDOW if mix.bursts else WINDOW + MEDIAN_SECONDS
    cpus, gpus = sum(one.cpus - one.tenant_cpus for one in machines), sum(one.gpus for one in machines)
    for gpu, wanted in (False, mix.cpus * cpus * span), (True, mix.gpus * gpus * span):
        held = 0
        while held < wanted:
            shape, (turn,) = _shape(draw, mix, gpu), draw.choices(range(len(SHARES)), mix.appetites)
            seconds = min(draw.lognormvariate(math.log(MEDIAN_SECONDS), SPREAD), LONGEST_SECONDS)
            steps = seconds / model.step_seconds(shape, [_IDLE] * shape.workers, {_IDLE.name: 0})
            when = (turn + draw.random()) / len(SHARES) if mix.bursts else draw.random()
            found.append(Job(f"j{len(found)}", [*SHARES][turn], max(0, WINDOW - span * (1 - when)), shape, steps))
            held += seconds * shape.workers * (shape.gpus or shape.cpus)
    draw.shuffle(found)
    return sorted(found, key=lambda job: job.submitted)


def _shape(draw, mix, gpu):
    workers = draw.choices((2, 4, 8), (3, 3, 1))[0] if draw.random() < mix.several else 1
    if gpu:
        return GPU_WORKER._replace(workers=workers)
    cpus = draw.choice((4, 8) if workers > 1 else (8, 12, 16))
    return Shape(workers, cpus, memory_gib=cpus * draw.choice((2, 4)), gpus=0)
