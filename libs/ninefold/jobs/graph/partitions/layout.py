"""A built graph: a description, and a file for each partition.

A node's number is its row in the job's snapshot, which is in the order of a hash. A partition is a run of numbers, with
all edges that leave them. Its file is the arrays of `GraphLayout.arrays`, one after another. A node's edges are in
the order of their relations, and then of their targets.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from ninefold.errors import NinefoldError
from ninefold.stage import subtasks
from ninefold.storage.base import Storage

FORMAT = 1
MOST_NODES, MOST_RELATIONS = 2**32 - 1, 255
NO_NODE = -1


class Relation(BaseModel):
    """The edges of one type, from one type of node to another. They are numbered in the order of `target`."""

    source: int
    target: int
    name: str
    edges: int


class GraphPartition(BaseModel):
    path: str
    worker: int
    first: int
    nodes: int
    edges: int
    """An undirected edge counts at both of its ends."""


class Array(NamedTuple):
    name: str
    dtype: Any
    by_edge: bool = False
    shape: tuple[int, ...] = ()


class GraphLayout(BaseModel):
    format: int = FORMAT
    node_types: list[str]
    relations: list[Relation]
    classes: list[str]
    directed: bool
    weighted: bool
    width: int
    """The width of a node's attributes, together with the mean of its edges' attributes."""
    described: bool
    """Whether nodes have attributes of their own, beyond their type."""
    partitions: list[GraphPartition] = []
    held_out: str
    """The path of pairs of int64: the edges that validate, and after them those that test."""
    validating: int = 0

    @property
    def arrays(self) -> list[Array]:
        """`totals` is the running sum of a node's weights, and `arrivals` counts the edges that lead to it."""
        return [
            Array("degrees", "<i8"),
            Array("types", "u1"),
            Array("roles", "i1"),
            Array("labels", "<i2"),
            Array("importance", "<f4"),
            Array("attributes", "<f2", shape=(self.width,)),
            *([Array("arrivals", "<i8")] if self.directed else []),
            Array("targets", "<u4", by_edge=True),
            *([Array("relations", "u1", by_edge=True)] if len(self.relations) > 1 else []),
            *([Array("totals", "<f8", by_edge=True)] if self.weighted else []),
        ]

    @property
    def nodes(self) -> int:
        return sum(partition.nodes for partition in self.partitions)

    @property
    def edges(self) -> int:
        return sum(partition.edges for partition in self.partitions) // (1 if self.directed else 2)

    def firsts(self, workers: int) -> list[int]:
        """The first node of each worker, and then the number of nodes."""
        return [sum(one.nodes for one in self.partitions if one.worker < rank) for rank in range(workers + 1)]

    def leading_to(self, node_type: int) -> tuple[int, int]:
        """The range of the relations that lead to this type of node."""
        targets = [relation.target for relation in self.relations]
        return int(np.searchsorted(targets, node_type)), int(np.searchsorted(targets, node_type, "right"))

    def reverse(self, number: int) -> int:
        """The relation that leads back, or -1."""
        one = self.relations[number]
        keys = [(other.target, other.source, other.name) for other in self.relations]
        return keys.index(key) if (key := (one.source, one.target, one.name)) in keys else -1

    @classmethod
    def load(cls, storage: Storage, path: str) -> Self:
        layout = subtasks.load(storage, path, cls)
        if layout is None or layout.format != FORMAT:
            raise NinefoldError(
                f"The graph {path} is missing, or needs another release of Ninefold. Submit the job again."
            )
        return layout
