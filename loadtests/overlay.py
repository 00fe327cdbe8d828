"""What the host's network gains over an overlay, for the traffic between two workers. Needs root.

    python -m loadtests.overlay [--rounds N]

A round is a real training whose steps take the paths by turns, and then that training's calls to Gloo alone. Each
figure is the median of the rounds, and each gain has their range.
"""

import argparse
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from loadtests.overlay_network import lacking, networks
from loadtests.overlay_workers import Workers

BATCH_SIZE, EPOCHS, EXCHANGES = 1024, 3, 100
PATHS = ("host", "overlay", "overlay without offload")
RATE = "Training, rows a second"


def measure(workers, paths, rounds):
    """Each figure's values by path, a round at a time, and the calls of one worker's step."""
    figures = defaultdict(lambda: defaultdict(list))
    for _ in range(rounds):
        trainings = workers.train(paths, batch_size=BATCH_SIZE, epochs=EPOCHS)
        exchanges = workers.exchange(paths, [own.calls for own in trainings], EXCHANGES)
        for path in paths:
            steps = [own.steps[path] for own in trainings]
            alone = [own[path] for own in exchanges]
            figures[RATE][path].append(BATCH_SIZE / statistics.mean(step.wall for step in steps[0]))
            figures["Training, processor ms a step"][path].append(_milliseconds(steps, "process"))
            figures["A step's exchanges alone, ms"][path].append(_milliseconds(alone, "wall"))
            figures["The same, processor ms"][path].append(_milliseconds(alone, "process"))
    return figures, trainings[0].calls


def _milliseconds(workers, clock):
    return 1000 * statistics.median(getattr(step, clock) for steps in workers for step in steps)


def gain(host, other, *, rate):
    gains = [(ours / theirs if rate else theirs / ours) - 1 for ours, theirs in zip(host, other, strict=True)]
    return f"{statistics.median(gains):.0%} ({min(gains):.0%} to {max(gains):.0%})"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    if rounds < 1:
        parser.error("There must be at least one round.")
    if needs := lacking():
        return f"This needs: {needs}."
    with tempfile.TemporaryDirectory() as scratch, networks() as paths, Workers(Path(scratch), 2) as workers:
        figures, calls = measure(workers, {path: paths[path] for path in PATHS}, rounds)
    sent = sum(call.sending[-1] for call in calls)
    print(f"A step makes {len(calls)} calls, in which a worker sends the other {sent / 1000:,.0f} kB.\n")
    print("| | Host | Overlay | Host is faster by | Overlay without offload | Host is faster by |\n" + "|---" * 6 + "|")
    for name, values in figures.items():
        cells = [f"{statistics.median(values[path]):{',.0f' if name == RATE else '.2f'}}" for path in PATHS]
        first, second = (gain(values["host"], values[path], rate=name == RATE) for path in PATHS[1:])
        print(f"| {name} | {cells[0]} | {cells[1]} | {first} | {cells[2]} | {second} |")
    return 0


if __name__ == "__main__":
    sys.exit(main())
