"""Replays mixes of jobs on 104 nodes through the real kube-scheduler. Times are simulated, by model.py.

    python -m loadtests.placement [--seed N] [--mixes NAME ...]

Targets, in every mix: the default weights are no slower than the plain scheduler, in run time and from submission to
end; quota that adapts uses more CPUs and GPUs than fixed quota; and with the defaults no team starves.
"""

import argparse
import os
import statistics
import sys
from typing import NamedTuple

from loadtests.placement.cluster import machines
from loadtests.placement.mixes import MIXES, SHARES, WINDOW, jobs
from loadtests.placement.replay import Replay
from loadtests.placement.scheduling import Scheduling
from ninefold.spec.cluster import Placement
from tests.support.kubernetes import ControlPlane

ARMS = {
    "plain": (Placement(affinity=0, mixed=0, cool=0), True),
    "affinity": (Placement(affinity=1, mixed=0, cool=0), True),
    "mixed": (Placement(affinity=0, mixed=1, cool=0), True),
    "cool": (Placement(affinity=0, mixed=0, cool=1), True),
    "default": (Placement(), True),
    "default, fixed quota": (Placement(), False),
}
LEAST_SERVED, LONGEST_WAIT = 0.8, 2 * WINDOW
"""A team starves if it gets less than this much of what it is due, or if one of its jobs waits longer than this."""


class TeamFigures(NamedTuple):
    longest_wait: float
    held: float
    served: float


class Figures:
    def __init__(self, replay):
        runs, self.sums = replay.runs, replay.sums
        self.ran = statistics.mean(run.ran for run in runs)
        self.waits = [run.waited for run in runs]
        self.whole = self.ran + statistics.mean(self.waits)
        self.cpus, self.gpus, self.stranded = (self.sums[name] / WINDOW for name in ("cpus", "gpus", "stranded"))
        self.teams = {
            team: TeamFigures(
                max(run.waited for run in runs if run.job.team == team),
                self.sums["held", team] / WINDOW,
                self.sums["served", team] / self.sums["due", team],
            )
            for team in SHARES
        }

    def cells(self, plain):
        return [
            f"{plain.ran / self.ran:.2f}",
            f"{plain.whole / self.whole:.2f}",
            f"{statistics.mean(self.waits):,.0f}",
            f"{statistics.quantiles(self.waits, n=20)[-1]:,.0f}",
            *(f"{share:.0%}" for share in (self.cpus, self.gpus, self.stranded)),
            self.sums["pre-emptions"],
            self.sums["false starts"],
        ]


def misses(figures):
    plain, default, fixed = figures["plain"], figures["default"], figures["default, fixed quota"]
    if default.ran > plain.ran or default.whole > plain.whole:
        yield "the default is slower than the plain scheduler"
    if default.cpus <= fixed.cpus or default.gpus <= fixed.gpus:
        yield "adaptive quota uses no more than fixed quota"
    for name, team in default.teams.items():
        if team.served < LEAST_SERVED or team.longest_wait > LONGEST_WAIT:
            yield f"{name} starves"


def report(figures):
    speed = ["Speed-up, running", "Speed-up, submission to end", "Mean wait, s", "p95 wait, s"]
    use = ["CPUs used", "GPUs used", "GPUs stranded", "Pre-emptions", "False starts"]
    _table(speed + use, {arm: own.cells(figures["plain"]) for arm, own in figures.items()})
    print("Each team's longest wait, its mean dominant share, and how much it got of what it was due:\n")
    teams = {
        arm: [f"{wait:,.0f} s, {held:.0%}, {served:.0%}" for wait, held, served in own.teams.values()]
        for arm, own in figures.items()
    }
    _table([f"{team} ({share:.0%})" for team, share in SHARES.items()], teams)


def _table(columns, rows):
    print(f"| Simulated | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    for name, cells in rows.items():
        print(f"| {name} | {' | '.join(map(str, cells))} |")
    print(flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seed", type=int, default=0, help="of the tenants and the jobs")
    parser.add_argument("--mixes", nargs="+", choices=MIXES, default=MIXES)
    options, missed = parser.parse_args(), []
    cluster = machines(options.seed)
    os.environ.setdefault("GOGC", "800")  # the servers then spend less time on their memory
    with ControlPlane() as plane:
        scheduling = Scheduling(plane, cluster)
        for mix in options.mixes:
            submitted = jobs(mix, cluster, options.seed)
            print(f"## {mix}: {len(submitted)} jobs on {len(cluster)} nodes\n", flush=True)
            figures = {
                arm: Figures(Replay(scheduling, cluster, submitted, placement, borrow=borrow).run())
                for arm, (placement, borrow) in ARMS.items()
            }
            report(figures)
            missed += [f"In {mix}, {miss}." for miss in misses(figures)]
    print(f"The scheduler bound {scheduling.bound:,} pods.")
    return "\n".join(missed) or 0


if __name__ == "__main__":
    sys.exit(main())
