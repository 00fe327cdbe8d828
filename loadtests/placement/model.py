"""How long a job takes on given nodes. costs.json has what was measured, and the constants here are assumptions.

All workers take each step together, so the slowest sets the pace. A worker computes and then exchanges, with its
traffic spread evenly over its teammates. Both take longer on a busy node. Jobs do not compete for the network.
"""

import json
from collections import Counter
from pathlib import Path

import numpy as np

COSTS_FILE = Path(__file__).with_name("costs.json")
COSTS = json.loads(COSTS_FILE.read_text())

NODE_BITS_A_SECOND = 25e9
OVERSUBSCRIPTION = 4
"""Between racks, a node has this many times less."""
LATENCY_IN_A_RACK, LATENCY_BETWEEN_RACKS = 25e-6, 100e-6
GPU_IN_THREADS = 16
"""A worker with a GPU computes as fast as so many threads. One without uses all its CPUs perfectly."""
POD_SECONDS = 5
"""From binding to a running container, with the image at hand."""
EPOCHS = 10
"""Every start encodes the job's rows again, and this says how many those are."""
CHECKPOINT_EVERY = 15
STEPS_BETWEEN_PAUSES = 100
"""A recalled job stops at its next pause."""
_LOADS, _SLOWDOWNS = [*map(float, COSTS["slowdowns"])], np.maximum.accumulate([*COSTS["slowdowns"].values()])


def slowdown(load):
    """`load` is the busy threads for each of a node's CPUs. A measured gain from a rival would be noise."""
    return float(np.interp(load, _LOADS, _SLOWDOWNS))


def step_seconds(shape, seats, loads):
    """`seats` are the workers' machines, and `loads` the load of each by its name. Checkpoints are included."""
    team, others = COSTS["teams"][str(shape.workers)], max(shape.workers - 1, 1)
    computing = team["computing"] / (GPU_IN_THREADS if shape.gpus else shape.cpus)
    messages, sent = team["swaps"] + 2 * team["sums"], team["bytes"] / others
    near, far = (path["message"] * messages + path["byte"] * sent for path in _paths())
    rounds = team["swaps"] + 2 * team["sums"] * others
    racks, slowest = Counter(machine.rack for machine in seats), 0
    for machine, here in Counter(seats).items():
        away, abroad = shape.workers - here, shape.workers - racks[machine.rack]
        wire = here * sent * 8 * max(away, abroad * OVERSUBSCRIPTION) / NODE_BITS_A_SECOND
        wire += rounds * (LATENCY_BETWEEN_RACKS if abroad else LATENCY_IN_A_RACK if away else 0)
        slowest = max(slowest, (computing + near * (here - 1) + far * away) * slowdown(loads[machine.name]) + wire)
    return slowest * (1 + COSTS["pauses"]["checkpoint"] / CHECKPOINT_EVERY)


def start_seconds(shape, steps, *, resumed):
    """From binding to the first step."""
    pauses = COSTS["pauses"]
    encoding = pauses["begin"] * (steps * COSTS["rows"] / EPOCHS) / COSTS["table_rows"] / shape.cpus
    return POD_SECONDS + pauses["start"] + encoding + pauses["restore"] * resumed


def stop_seconds(step):
    """From a recall to the end of the checkpoint."""
    return STEPS_BETWEEN_PAUSES * step + COSTS["pauses"]["checkpoint"]


def _paths():
    return COSTS["paths"]["one node"], COSTS["paths"]["two nodes"]
