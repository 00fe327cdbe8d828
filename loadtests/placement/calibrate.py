"""Measures the costs that the model rests on, with real workers, and writes them to costs.json. Needs root.

    python -m loadtests.placement.calibrate [teams] [paths] [slowdowns] [pauses]

Steps and exchanges are in processor time, which other work disturbs least. `slowdowns` is by the clock, and so it
waits for a quiet machine.
"""

import argparse
import contextlib
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import psutil

from loadtests.overlay_network import lacking, networks
from loadtests.overlay_workers import TABLE_ROWS, Call, Workers
from loadtests.placement.model import COSTS, COSTS_FILE

ROWS = 4096
"""Of one worker's step."""
TEAMS = (1, 2, 4, 8)
ROUNDS = 4
RIVALS = (0, 1, 3)
_QUIET_PERCENT = 25
_MODEST = 8
"""A niceness at which three rivals together weigh half as much as the worker, as if they had asked for half a CPU."""
_RIVAL = """
import numpy as np
table, weights = np.ones((1 << 20, 16), "f"), np.ones((256, 256), "f")
rows = np.random.default_rng(0).integers(len(table), size=1 << 14)
print(flush=True)
while True:
    table[rows].reshape(-1, 256) @ weights
"""


def teams(workers, places):
    """By the number of workers: one worker's computing in a step, its calls, and the bytes that it sends to others."""
    found = {}
    for size in TEAMS:
        trainings = workers.train({"here": places["host"][:1] * size}, batch_size=ROWS * size, epochs=-(-size // 2))
        sums = [call.sending[0] for call in trainings[0].calls if call.name == "allreduce"]
        swaps = [sum(call.sending[1:]) for call in trainings[0].calls if call.name != "allreduce"]
        found[size] = {
            "computing": _quartile([step.thread for own in trainings for step in own.steps["here"]]),
            "sums": len(sums) * (size > 1),
            "swaps": len(swaps),
            "bytes": round(sum(swaps) + sum(sums) * 2 * (size - 1) / size),
        }
    return found


def paths(workers, places):
    """The seconds of a message and of a byte, from a step's calls with their real sizes and with next to none."""
    places = {"one node": places["one node, bridge"], "two nodes": places["overlay"]}
    trainings = workers.train(places, batch_size=2 * ROWS, epochs=3)
    real = [own.calls for own in trainings]
    empty = [[Call(name, [8] * len(sent), [8] * len(got)) for name, sent, got in calls] for calls in real]
    times = defaultdict(list)
    for _ in range(ROUNDS):
        for size, calls in ("real", real), ("empty", empty):
            for own in workers.exchange(places, calls, 40):
                for path, steps in own.items():
                    times[size, path] += [step.process for step in steps]
    messages = sum(2 if call.name == "allreduce" else 1 for call in real[0])
    sent = sum(call.sending[-1] for call in real[0])
    return {
        path: {
            "message": (least := _quartile(times["empty", path])) / messages,
            "byte": (_quartile(times["real", path]) - least) / sent,
            "step_of_two": _quartile([step.process for own in trainings for step in own.steps[path]]),
        }
        for path in places
    }


def slowdowns(workers, places):
    """A step's time beside busy rivals, as a multiple of that without, by the busy threads for each CPU.

    Kubernetes shares a busy node's CPUs by requests, so a tenant that uses more than it asked for has little weight.
    """
    ratios = defaultdict(list)
    for _ in range(ROUNDS):
        while psutil.cpu_percent(1) > _QUIET_PERCENT:
            pass
        steps = {}
        for count in RIVALS:
            with _rivals(count):
                training = workers.train({"here": places["host"][:1]}, batch_size=ROWS)[0]
            steps[count] = _quartile([step.wall for step in training.steps["here"]])
        for count in RIVALS:
            ratios[count].append(steps[count] / steps[0])
        print(f"By rivals: {steps}", file=sys.stderr)
    return {(count + 1) / os.cpu_count(): statistics.median(ratios[count]) for count in RIVALS}


@contextlib.contextmanager
def _rivals(count):
    with contextlib.ExitStack() as stack:
        for _ in range(count):
            command, one = ["nice", f"-n{_MODEST}", sys.executable, "-c", _RIVAL], {"OPENBLAS_NUM_THREADS": "1"}
            rival = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | one))
            stack.callback(rival.kill)
            rival.stdout.readline()
        yield


def pauses(workers, places):
    """The seconds to start a worker's process, to reach the first step, to save a checkpoint and to read one."""
    spans = defaultdict(list)
    for _ in range(3):
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([sys.executable, "-c", "import ninefold.runtime.worker, ninefold.jobs.train.stages"], check=True)
        spans["start"].append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)
        training = workers.train({"here": places["host"][:1]}, batch_size=ROWS, checkpoint_seconds=0)[0]
        spans["begin"] += [span.process for span in training.spans["begin"]]
        for name in "checkpoint", "restore":
            spans[name] += [span.wall for span in training.spans[name]]
    return {name: statistics.median(times) for name, times in spans.items()}


def _quartile(times):
    """The lower one, since other work only ever adds time."""
    return statistics.quantiles(times)[0]


def main():
    parts = {part.__name__: part for part in (teams, paths, slowdowns, pauses)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=parts)
    if unknown := set(chosen := parser.parse_args().parts) - set(parts):
        parser.error(f"There is no part {unknown.pop()}.")
    if needs := lacking():
        return f"This needs: {needs}."
    count = max(TEAMS) if "teams" in chosen else 2
    with tempfile.TemporaryDirectory() as scratch, networks() as places, Workers(Path(scratch), count) as workers:
        costs = (
            COSTS | {"rows": ROWS, "table_rows": TABLE_ROWS} | {name: parts[name](workers, places) for name in chosen}
        )
    rounded = json.loads(json.dumps(costs), parse_float=lambda text: float(f"{float(text):.3g}"))
    COSTS_FILE.write_text(json.dumps(rounded, indent=2) + "\n")
    print(COSTS_FILE.read_text())
    return 0


if __name__ == "__main__":
    sys.exit(main())
