"""Graph jobs from tables to results, through the real stages."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ninefold.jobs.graph.partitions.layout import GraphLayout
from tests.support.steps import Rehearsal


class GraphJob(Rehearsal):
    """`nodes` and `edges` are paths or columns."""

    def __init__(self, folder, nodes, edges, options=None, **graph):
        folder.mkdir(parents=True, exist_ok=True)
        own = {"id": "id"} | ({"label": "label"} if graph.get("task") == "classify" else {}) | (options or {})
        for key, table in {"data": nodes, "edges": edges}.items():
            if isinstance(table, dict | pa.Table):
                pq.write_table(pa.table(table), table := folder / f"{key}.parquet")
            own[key] = str(table)
        super().__init__(folder, {"name": "graph", "parties": {"shop": own}, "graph": graph})

    async def build(self):
        await self.run("match")
        self.built = (await self.run("build"))["shop"]
        self.layout = GraphLayout.load(self.storage["shop"], self.built.rows)
        return self.built.report["graph"]

    async def train(self, **changes):
        """With other settings, it uses the same graph again."""
        if "build" not in self.outcomes["shop"]:
            await self.build()
        if changes:
            self.terms = self.terms.model_copy(update={"graph": self.terms.graph.model_copy(update=changes)})
            self.storage["shop"].clear(f"jobs/{'0' * 16}/checkpoints")
        return (await self.run("graph"))["shop"].report["train"]

    @property
    def stages(self):
        return self.terms.plan

    def read(self, path):
        with self.storage["shop"].open(path) as file:
            return pq.ParquetFile(file).read()

    @property
    def nodes(self):
        return self.read(self.outcomes["shop"]["graph"].results["nodes.parquet"])

    @property
    def ids(self):
        """By node."""
        return self.read(self.outcomes["shop"]["match"].rows)["ids"].to_pylist()


def communities(count=400, groups=4, degree=8, seed=0):
    """Generated nodes whose one attribute says little of their group, and edges that mostly stay within one."""
    rng, group = np.random.default_rng(seed), np.arange(count) % groups
    sources = rng.integers(count, size=count * degree // 2)
    shift = np.where(rng.random(len(sources)) < 0.9, 0, rng.integers(groups, size=len(sources)))
    targets = (sources + groups * rng.integers(1, count // groups, size=len(sources)) + shift) % count
    hints = np.where(rng.random(count) < 0.4, group, rng.integers(groups, size=count))
    nodes = {"id": [f"n{n}" for n in range(count)], "hint": [f"h{n}" for n in hints], "label": [f"g{n}" for n in group]}
    return nodes, {"src": [f"n{n}" for n in sources], "dst": [f"n{n}" for n in targets]}
