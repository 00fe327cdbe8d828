"""One worker's partitions, copied from storage into memory-mapped scratch. It opens no other worker's."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ninefold.errors import Damaged
from ninefold.jobs.graph.partitions.layout import GraphLayout
from ninefold.jobs.graph.partitions.sampling import Adjacency
from ninefold.scratch import scratch, trim
from ninefold.storage.base import Storage

_BYTES_AT_ONCE = 16 << 20


def fill(file: Any, array: NDArray[Any], path: str) -> None:
    free = array.reshape(-1).view(np.uint8)
    for start in range(0, len(free), _BYTES_AT_ONCE):
        block = free[start : start + _BYTES_AT_ONCE]
        if len(content := file.read(len(block))) < len(block):
            raise Damaged(path)
        block[:] = np.frombuffer(content, np.uint8)
        trim()


class Shard:
    def __init__(self, storage: Storage, layout: GraphLayout, worker: int) -> None:
        own = [partition for partition in layout.partitions if partition.worker == worker]
        self.first, self.count, edges = own[0].first, sum(one.nodes for one in own), sum(one.edges for one in own)
        arrays = {
            one.name: scratch((edges if one.by_edge else self.count, *one.shape), one.dtype) for one in layout.arrays
        }
        offsets, done = scratch(self.count + 1, np.int64), 0
        for partition in own:
            start = partition.first - self.first
            own_nodes, own_edges = slice(start, start + partition.nodes), slice(done, done + partition.edges)
            with storage.open(partition.path) as file:
                for one in layout.arrays:
                    fill(file, arrays[one.name][own_edges if one.by_edge else own_nodes], partition.path)
            offsets[1:][own_nodes] = done + arrays["degrees"][own_nodes].cumsum()
            done += partition.edges
        relations, totals = arrays.get("relations", np.zeros(0, np.uint8)), arrays.get("totals", np.zeros(0))
        self.adjacency = Adjacency(self.first, offsets, arrays["targets"], relations, totals)
        self.types, self.roles, self.labels = arrays["types"], arrays["roles"], arrays["labels"]
        self.importance, self.attributes = arrays["importance"], arrays["attributes"]
        self._arrivals = arrays.get("arrivals")

    def degrees(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.asarray(self.adjacency.offsets[rows + 1] - self.adjacency.offsets[rows])

    def arrivals(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        return self.degrees(rows) if self._arrivals is None else self._arrivals[rows]

    def strengths(self, rows: NDArray[np.int64]) -> NDArray[np.float32]:
        """The sum of the weights of each node's edges."""
        degrees, totals = self.degrees(rows), self.adjacency.totals
        sums = np.where(degrees, totals[self.adjacency.offsets[rows + 1] - 1], 0) if len(totals) else degrees
        return sums.astype(np.float32)
