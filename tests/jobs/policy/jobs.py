"""Policy jobs from tables to actions, through the real stages."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ninefold.jobs.policy.objective import PolicyObjective
from ninefold.models.file import OWN, Model
from tests.jobs.policy.logs import from_labels
from tests.support.steps import Rehearsal

SMALL = {"embedding": 4, "bottom": [32, 16], "top": [16], "batch_size": 256, "learning_rate": 0.01}
OPEN_BANDIT = {"action": "item_id", "reward": "click", "propensity": "propensity_score", "ignore": ["timestamp"]}
PARTS = ("id", "action", "reward", "propensity", "episode", "time", "allowed", "split", "weight")


def moved(half):
    return {key: f"{key} in use" for key in ("path", "actions") if getattr(half, key)}


class PolicyJob(Rehearsal):
    """A party is its columns or a path. Columns that are named as one of PARTS have it, unless `options` say more."""

    def __init__(self, folder, shop, paper=None, third=None, *, options=None, actions=None, after=None, **policy):
        """`after` is the job whose version is in use."""
        folder.mkdir(parents=True, exist_ok=True)
        parties = {}
        for name, table in {"shop": shop, "paper": paper, "third": third}.items():
            if isinstance(table, dict):
                pq.write_table(pa.table(table), path := folder / f"{name}.parquet")
                parties[name] = {"data": str(path)} | {part: part for part in PARTS if part in table}
            elif table is not None:
                parties[name] = {"data": str(table)}
        if actions is not None:
            pq.write_table(pa.table(actions), folder / "actions.parquet")
            parties["shop"]["actions"] = str(folder / "actions.parquet")
        parties["shop"] |= options or {}
        job = {"name": "offer", "parties": parties, "policy": {"protection": "plain"} | policy}
        super().__init__(folder, job)
        for party, half in after.models.items() if after else ():
            self.stored_models[party] = half.model_copy(update={"people": None} | (paths := moved(half)))
            for key, path in paths.items():
                with after.storage[party].open(getattr(half, key)) as source, self.storage[party].create(path) as copy:
                    copy.write(source.read())

    async def learn(self, wires=None):
        """Returns the report's section `policy`."""
        if "match" not in self.outcomes["shop"]:
            await self.run("match")
        self.outcome = (await self.run("train", wires=wires))["shop"]
        return self.outcome.report["policy"]

    async def actions(self):
        outcome = (await self.run("predict"))["shop"]
        with self.storage["shop"].open(outcome.results["actions.parquet"]) as file:
            return pq.ParquetFile(file).read()

    async def chosen(self):
        return np.array((await self.actions())["action"].to_pylist())

    @property
    def models(self):
        return {party: outcomes["train"].model for party, outcomes in self.outcomes.items()}

    @property
    def hashes(self):
        return {party: half.weights_sha256 for party, half in self.models.items()}

    def actor(self):
        """The lead's own policy, as a function from columns to the actions' names."""
        model = Model.load(self.context("shop", self.terms.plan[0]), self.models["shop"])
        network, encoder, names = model.lead_network(OWN), model.encoders[OWN], np.array(model.objective.classes)

        def act(columns):
            table = pa.table(columns)
            outputs = network.outputs(encoder.encode(table.column, len(table)), [])
            return names[model.objective_as(PolicyObjective).choose(outputs, np.ones((len(table), len(names)), bool))]

        return act


async def gap_closed(folder, table, label, seed=0, **policy):
    """Turns a labelled table into a log. On its test rows: what the logging policy, the learned one and a supervised
    model earn."""
    labels = np.array(table[label].cast(pa.string()).to_pylist())
    held = np.random.default_rng([seed, 2]).random(len(labels)) < 0.2
    columns = {name: table[name] for name in table.column_names if name != label}
    columns["split"] = np.where(held, "test", "train")
    log, logged = from_labels(columns, labels, seed)
    job = PolicyJob(folder / "policy", log, seed=seed, **policy)
    await job.learn()

    pq.write_table(pa.table(columns | {"label": labels}), path := folder / "labelled.parquet")
    party = {"data": str(path), "label": "label", "split": "split"}
    train = {"task": "multiclass", "seed": seed} | policy
    supervised = Rehearsal(folder, {"name": "all", "parties": {"shop": party}, "train": train})
    await supervised.run("match")
    accuracy = (await supervised.run("train"))["shop"].report["train"]["metrics"]["accuracy"]
    return float(logged[held].mean()), float((await job.chosen() == labels)[held].mean()), accuracy
