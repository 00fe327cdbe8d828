"""Random walks beside PecanPy, and neighbour sampling beside PyTorch Geometric's compiled sampler, on one thread.

    python -m loadtests.graph_samplers [--sparse-python PYTHON]

It needs `pecanpy`, and a Python with `torch_sparse`, whose `neighbor_sample` is what NeighborLoader calls. The graph is
generated, with a million edges for walks and ten million for neighbours. Times are of the processor, and the best of
three. Target: never slower.
"""

import argparse
import asyncio
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import numba
import numpy as np

from loadtests.graph_scale import DEGREE, power_law
from ninefold.jobs.graph.learning.convolutions import SampledBlock
from ninefold.jobs.graph.learning.shared import SharedGraph
from ninefold.jobs.graph.partitions.shard import Shard
from ninefold.nn.process_group import ALONE
from tests.jobs.graph.jobs import GraphJob

LENGTH, FANOUTS, SEEDS, BATCHES = 20, [15, 10], 1024, 50
SPARSE = f"""
import sys, time, numpy, torch, torch_sparse
torch.set_num_threads(1)
offsets, targets, batches = (torch.from_numpy(one.astype("int64")) for one in numpy.load(sys.argv[1]).values())
best, sample = 1e9, torch.ops.torch_sparse.neighbor_sample
for _ in range(3):
    began = time.process_time()
    found = [len(sample(offsets, targets, one, {FANOUTS}, False, True)[1]) for one in batches]
    best = min(best, time.process_time() - began)
print(sum(found) / best)
"""


def generated(folder, nodes):
    edges = dict(zip(("src", "dst"), power_law(np.random.default_rng(0), nodes, nodes * DEGREE), strict=True))
    asyncio.run((job := GraphJob(folder, {"id": np.arange(nodes)}, edges)).build())
    return SharedGraph(job.layout, Shard(job.storage["shop"], job.layout, 0), ALONE)


def rate(work):
    """`work` says how much it did."""
    rates = []
    for _ in range(3):
        began = time.process_time()
        rates.append(work() / (time.process_time() - began))
    return max(rates)


def pecan_walks(graph, starts, p, q):
    """Its compiled walks alone, in its fastest mode that fits in memory, without turning them into lists of names."""
    sys.modules["nptyping"] = mock.MagicMock()  # it has only annotations, and cannot be imported beside numpy 2
    from numba_progress import ProgressBar
    from pecanpy import pecanpy

    adjacency, peer = (
        graph.shard.adjacency,
        (pecanpy.FirstOrderUnweighted if p == q == 1 else pecanpy.SparseOTF)(p=p, q=q),
    )
    peer.indptr, peer.indices = adjacency.offsets.astype(np.uint32), np.array(adjacency.targets)
    peer.data, starts = np.ones(len(peer.indices), np.float32), starts.astype(np.uint32)
    functions = peer.get_has_nbrs(), peer.get_move_forward()
    with ProgressBar(total=1, disable=True) as progress:
        return rate(
            lambda: len(peer._random_walks(len(starts), LENGTH - 1, 0, starts, *functions, progress)) * (LENGTH - 1)
        )


def hops(graph, nodes):
    """As the peer does, it samples only for nodes that are new in each hop."""
    edges, done = 0, 0
    for most in FANOUTS:
        block = SampledBlock.around(graph, nodes[done:], most)
        edges, done, nodes = edges + len(block.places), len(nodes), block.nodes
    return edges


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--sparse-python", default=sys.executable)
    python, ratios = parser.parse_args().sparse_python, []
    numba.set_num_threads(1)

    def compare(name, ours, theirs):
        ratios.append(ours / theirs)
        print(
            f"{name}: {ours / 1e6:.2f} million a second against {theirs / 1e6:.3f}, {ratios[-1]:.1f} times", flush=True
        )

    with tempfile.TemporaryDirectory() as scratch:
        graph = generated(Path(scratch, "walks"), 100_000)
        for p, q in (1, 1), (1, 0.5), (0.25, 4):
            starts = np.arange(100_000)
            ours = rate(
                lambda p=p, q=q, starts=starts: sum(
                    graph.walks(some, LENGTH, p, q)[:, 1:].size for some in np.split(starts, 20)
                )
            )
            compare(f"Steps with p = {p} and q = {q}", ours, pecan_walks(graph, starts[:: 1 if p == q else 200], p, q))

        graph = generated(Path(scratch, "neighbours"), 1_000_000)
        batches = np.random.default_rng(1).permutation(graph.nodes)[: SEEDS * BATCHES].reshape(BATCHES, -1)
        np.savez(
            path := Path(scratch, "graph.npz"), graph.shard.adjacency.offsets, graph.shard.adjacency.targets, batches
        )
        theirs = float(subprocess.run([python, "-E", "-c", SPARSE, path], capture_output=True, check=True).stdout)
        compare("Sampled neighbours", rate(lambda: sum(hops(graph, nodes) for nodes in batches)), theirs)
    return "Missed." if min(ratios) < 1 else 0


if __name__ == "__main__":
    sys.exit(main())
