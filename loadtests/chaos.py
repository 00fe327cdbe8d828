"""Injects faults into real processes on a real Kafka and Redis, and checks every job against an undisturbed run.

    python -m loadtests.chaos [--rounds N] [--seed N]

A round is every kind of fault once, in default jobs. The lead has the replicas in the first half of the rounds, and the
partner in the second. Last, with the default interval between checkpoints, it measures how much work a crash undoes
under `plain`, where a checkpoint has to wait for the pipeline to drain.
"""

import argparse
import functools
import random
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from tests.support.companies import Partnership, eventually
from tests.support.faults import cluster_faults, disturb
from tests.support.people import write_people
from tests.support.servers import Kafka, Redis

ROWS = 12_000
LINK = {"rate": 32e6}
NOTICE_SECONDS = 15
REDONE_SECONDS = 60


def chaos(folder, tables, rounds, rng):
    """Returns each kind's times to notice, with None where the fault was mended first, and the jobs' reports."""
    noticed, reports = defaultdict(list), []

    def record(fault, phase, seconds):
        noticed[fault.kind].append(seconds)
        print(f"{sum(map(len, noticed.values())):4} {fault.kind}, during {phase}", file=sys.stderr)

    with Kafka() as kafka, Redis() as redis:
        for replicated, count in enumerate((rounds - rounds // 2, rounds // 2)):
            options = {"servers": (kafka, redis), "link": LINK, "checkpoint_seconds": 0.0}
            with Partnership(folder, tables, start=False, **options) as pair:
                pair.both[replicated].replicate()
                pair.start()
                reports += disturb(pair, cluster_faults(pair, kafka, redis) * count, rng, record)
                eventually(lambda pair=pair: not pair.shop.leftovers() and not pair.paper.leftovers(), "the clean-up")
    return noticed, reports


def work_redone(folder, tables):
    """Kills a worker just before a checkpoint is due. Returns how long the work that was lost had taken."""
    with Partnership(folder, tables, link={"round_trip": 0.05}) as pair:
        job = pair.shop.submit(pair.job(train={"epochs": 400, "batch_size": 1024, "protection": "plain"}))

        def task():
            return next(iter(pair.paper.stored(lambda party: party.tasks.all()).values()))

        pair.paper.until(job, lambda status: status["step"] == "train" and status["progress"] > 0)
        history, first, promptly = [], task().checkpoint, functools.partial(eventually, every=0.05)
        promptly(lambda: history.append((task().progress, time.monotonic())) or task().checkpoint > first)
        time.sleep(pair.shop.home.settings.jobs.checkpoint_seconds - 1)
        attempt, killed_at = task().attempt, time.monotonic()
        pair.paper.workers()[0].kill()
        promptly(lambda: any(row.attempt > attempt for row in pair.paper.stored(lambda p: p.tasks.all()).values()))
        resumed = promptly(lambda: task().progress)
        return killed_at - max((at for progress, at in history if progress <= resumed), default=history[0][1])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        tables = write_people(Path(scratch), ROWS)
        noticed, reports = chaos(Path(scratch), tables, options.rounds, random.Random(options.seed))
        redone = work_redone(Path(scratch), tables)

    slowest = {kind: max(filter(None, times), default=0) for kind, times in noticed.items()}
    print("| Fault | Times | Slowest to be noticed, s |\n|---|---|---|")
    for kind, times in sorted(noticed.items()):
        print(f"| {kind} | {len(times)} | {f'{slowest[kind]:.1f}' if slowest[kind] else ''} |")
    recoveries = sum(report["train"]["recoveries"] for report in reports)
    print(f"\n{sum(map(len, noticed.values()))} faults struck {len(reports)} jobs, with {recoveries} recoveries.")
    print(f"Each ended as the undisturbed run did. A crash just before a checkpoint undid {redone:.0f} s of work.")
    return "A target was missed." if max(slowest.values()) > NOTICE_SECONDS or redone > REDONE_SECONDS else 0


if __name__ == "__main__":
    sys.exit(main())
