"""Online jobs on generated events, through the real stages of both services."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ninefold.evaluation.metrics import Chances
from tests.support.steps import Rehearsal

SMALL = {"embedding": 4, "bottom": [16, 8], "top": [8], "protection": "plain"}


def tables(events=3000, people=400, seed=0):
    """A shop's events, out of order, and a paper's people: nine in ten of the shop's, who tell most of the label."""
    random = np.random.default_rng(seed)
    income, trade = random.normal(size=people), random.integers(0, 4, people)
    who, price, page = random.integers(0, people, events), random.normal(size=events), random.integers(0, 5, events)
    signal = price + 0.5 * (page == 2) + 2 * income[who] + 2 * (trade[who] == 1) - 1
    shop = {"id": named("person", who), "at": random.permutation(events), "price": price, "page": named("page", page)}
    shop["y"] = (random.logistic(size=events) < signal).astype(int)
    paper = {"id": named("person", range(people)), "income": income, "trade": named("trade", trade)}
    return shop, {name: values[people // 10 :] for name, values in paper.items()}


def named(kind, numbers):
    return np.array([f"{kind}-{number}" for number in numbers])


def auc(labels, scores):
    return Chances(np.asarray(labels) > 0, np.asarray(scores)).auc(np.ones(len(labels)))


class Job(Rehearsal):
    """A party is its columns, and under `options` its section."""

    def __init__(self, folder, shop, *others, step="online", stored_models=None, checkpoint_seconds=3600, **settings):
        folder.mkdir(parents=True, exist_ok=True)
        parties = {}
        for name, columns in zip(("shop", "paper", "bank"), (shop, *others), strict=False):
            table = pa.table({key: values for key, values in columns.items() if key != "options"})
            pq.write_table(table, path := folder / f"{name}.parquet")
            own = {"label": "y", "time": "at"} if name == "shop" else {}
            section = {"data": str(path), "id": "id", **own, **columns.get("options", {})}
            parties[name] = {key: value for key, value in section.items() if value is not None}
        job = {"name": "offer", "parties": parties, step: {"model": "offer"} if step == "predict" else SMALL | settings}
        super().__init__(folder, job, stored_models=stored_models, checkpoint_seconds=checkpoint_seconds)
        self.kind = step

    async def match(self):
        await self.run("match")
        return self

    async def learn(self, wires=None):
        """Returns the lead's report."""
        if "match" not in self.outcomes["shop"]:
            await self.match()
        return (await self.run(self.kind, wires=wires))["shop"].report

    @property
    def scores(self):
        with self.storage["shop"].open(self.outcomes["shop"][self.kind].results["scores.parquet"]) as file:
            return pq.ParquetFile(file).read()

    @property
    def models(self):
        """The latest version's halves."""
        if self.kind == "train":
            return {party: outcomes["train"].model for party, outcomes in self.outcomes.items()}
        return {party: versions.halves[max(versions.halves)] for party, versions in self.versions.items()}

    @property
    def hashes(self):
        return {party: half.weights_sha256 for party, half in self.models.items()}


def with_late_labels(shop, delays):
    """Each click is a row of its own, so many seconds after its event. Some rows come twice."""
    clicked, count = np.flatnonzero(shop["y"]), len(shop["y"])
    events = pa.table(shop | {"key": np.arange(count), "y": pa.nulls(count, pa.int64())})
    clicks = pa.table(
        {"key": clicked, "at": shop["at"][clicked] + np.resize(delays, len(clicked)), "y": shop["y"][clicked]}
    )
    rows = pa.concat_tables([events, clicks, events[:50], clicks[:50]], promote_options="default")
    return dict(zip(rows.column_names, rows.columns, strict=True)) | {"options": {"event": "key"}}
