"""How well, and how fast, is a file learned online with default settings?

    NINEFOLD_TEST_DATA=FOLDER python -m loadtests.online quality [--seeds 5] [--fit-after N ...] [TABLE ...]
    NINEFOLD_TEST_DATA=FOLDER python -m loadtests.online speed [--rounds 5]

Both run the real stages, joined in memory, take their figures from scores.parquet, and exit with 1 on a missed target.

`quality` is on the matched rows. The moving average is the best of nine lengths, chosen in hindsight, and sees the
labels of all rows. A table without a time is replayed in the order of its file. The lift is the gain in AUC over
a job of the lead alone. "Kept" is the default's share of the lift of `plain`: on the events that both scored jointly,
and on all matched events, the first of which the default scores alone. The target for both is four fifths.

`speed` needs River, which is no dependency of Ninefold. Both learners get the lead's columns of `bank` in time order,
score each event and then learn it, on one thread. Ninefold's clock includes encoding the rows and its running metrics.
River is timed with its own encoders, which is the same work but for the metrics, and without: on dictionaries made
beforehand, one-hot and scaled by the whole file. "tuned" is the best of five settings that were tried on this table.
"""

import argparse
import asyncio
import gc
import os
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path
from statistics import mean, median

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from ninefold.evaluation.metrics import Chances
from tests.support.steps import Rehearsal

TABLES = {
    "bank": ("stream", "agency", "customer_id", "y"),
    "credit": ("guest", "host", "id", "y"),
    "criteo": ("advertiser", "media", "id", "click"),
}
LEAST_AUC, LEAST_KEPT, LEAST_MULTIPLE = 0.795, 0.8, 10
OURS, SAME_WORK = "Ninefold, linear", "River, tuned, encoding as it goes"
LENGTHS = (10, 20, 50, 100, 200, 500, 1000, 10_000, 100_000)
COLUMNS = ["Table", "Model", "Events", "AUC alone", "AUC, plain", "AUC, default", "Kept", "Lowest AUC", "Log loss"]


class Table:
    """The lead's rows in time order, and a match that many jobs share."""

    def __init__(self, data, name, folder, *, alone=False):
        lead, partner, self.id, self.label = TABLES[name]
        as_text = pyarrow.csv.ConvertOptions(column_types={self.id: pa.string()})
        path, self.folder, self.lead = data / name / f"{lead}.csv.gz", folder, lead
        self.rows = pyarrow.csv.read_csv(path, convert_options=as_text)
        if "seq" not in self.rows.column_names:
            self.rows = self.rows.append_column("seq", pa.array(range(len(self.rows))))
            pq.write_table(self.rows, path := folder / "timed.parquet")
        self.order = np.argsort(self.rows["seq"].to_numpy(), kind="stable")
        self.labels = np.isin(self.rows[self.label].cast(pa.string()).to_numpy(), ["1", "yes"])[self.order]
        self.parties = {lead: {"data": str(path), "id": self.id, "label": self.label, "time": "seq"}}
        if not alone:
            self.parties[partner] = {"data": str(data / name / f"{partner}.csv.gz"), "id": self.id}
        self.matched = None

    async def learn(self, **settings):
        """The lead's report, and each row's score and whether it is joint."""
        job = Rehearsal(self.folder, {"name": "events", "parties": self.parties, "online": settings})
        job.secret = f"of seed {settings.get('seed', 0)}"
        self.matched = self.matched or await job.run("match")
        for party in self.parties:
            job.outcomes[party]["match"] = self.matched[party]
            job.storage[party].clear(f"jobs/{'0' * 16}/checkpoints")  # those of the job before
        outcome = (await job.run("online"))[self.lead]
        with job.storage[self.lead].open(outcome.results["scores.parquet"]) as file:
            scores = pq.ParquetFile(file).read().take(self.order)
        return outcome.report["train"], scores["score"].to_numpy(), scores["joint"].to_numpy()


def measure(labels, scores):
    scores = np.clip(scores, 1e-12, 1 - 1e-12)
    return Chances(labels, np.log(scores / (1 - scores))).measure(np.ones(len(labels)))


def moving_average(labels, chosen):
    """The best AUC and the best log loss of any length, on the chosen rows. Each starts as a plain mean."""
    found = []
    for length in LENGTHS:
        scores, average = np.empty(len(labels)), 0.5
        for seen, label in enumerate(labels.tolist()):
            scores[seen] = average
            average += (label - average) / min(seen + 2, length)
        found.append(measure(labels[chosen], scores[chosen].clip(0.005, 0.995)))
    return {"auc": max(one["auc"] for one in found), "log_loss": min(one["log_loss"] for one in found)}


async def quality(data, name, options, folder):
    """Whether the targets are met. Only `bank` has one for its AUC and its log loss."""
    table, sole, met = Table(data, name, folder), Table(data, name, folder, alone=True), True
    sole.folder = folder / "alone"

    async def runs(of, **settings):
        return [(await of.learn(seed=seed, **settings))[1:] for seed in range(options.seeds)]

    for model in options.models:
        alone, plain = await runs(sole, model=model), await runs(table, model=model, protection="plain")
        baseline = moving_average(table.labels, matched := plain[0][1])
        for fit_after in options.fit_after:
            default = await runs(table, model=model, fit_after=fit_after)
            joint = default[0][1]
            for events, chosen in (f"joint, after {(matched & ~joint).sum():,}", joint), ("all matched", matched):
                found = [
                    [measure(table.labels[chosen], one[chosen]) for one, _ in some] for some in (alone, plain, default)
                ]
                aucs = least, most, own = [mean(one["auc"] for one in some) for some in found]
                lowest, loss = min(one["auc"] for one in found[2]), mean(one["log_loss"] for one in found[2])
                kept = f"{(own - least) / (most - least):.2f}" if most > least else "no lift"
                cells = [name, model, events, *(f"{auc:.4f}" for auc in aucs), kept, f"{lowest:.4f}", f"{loss:.4f}"]
                print(f"| {' | '.join(cells)} |", flush=True)
                met &= most <= least or own - least >= LEAST_KEPT * (most - least)
            for one in found[1] + found[2] if name == "bank" else ():
                met &= one["auc"] >= LEAST_AUC and one["log_loss"] < baseline["log_loss"]
    print(f"| {name} | moving average | all matched | {baseline['auc']:.4f} | | | | | {baseline['log_loss']:.4f} |")
    return met


def river_events(table):
    events = [{} for _ in table.order]
    for name in sorted(set(table.rows.column_names) - {table.id, table.label, "seq"}):
        column = table.rows[name].take(table.order)
        if column.type == pa.string():
            cells = [(f"{name}={value}", 1.0) for value in column.to_pylist()]
        else:
            values = column.to_numpy()
            cells = [(name, value) for value in ((values - values.mean()) / values.std()).tolist()]
        for event, (key, value) in zip(events, cells, strict=True):
            event[key] = value
    return events


def river_models(table):
    """Each with the events that it is given."""
    from river import compose, linear_model, optim, preprocessing

    def with_own_encoders(model):
        numbers = compose.Select(*(set(raw.column_names) - texts)) | preprocessing.StandardScaler()
        return (numbers + (compose.Select(*texts) | preprocessing.OneHotEncoder(drop_zeros=True))) | model

    raw = table.rows.drop_columns([table.id, table.label, "seq"]).take(table.order)
    texts = {column.name for column in raw.schema if column.type == pa.string()}
    rows, encoded, regression = raw.to_pylist(), river_events(table), linear_model.LogisticRegression
    settings = {
        "defaults": regression,
        "tuned": lambda: regression(optim.SGD(0.01), intercept_lr=0.1),
        "FTRL": lambda: regression(optim.FTRLProximal(), intercept_lr=0.1),
    }
    models = {f"River, {name}, encoded beforehand": (make, encoded) for name, make in settings.items()}
    return models | {SAME_WORK: (lambda: with_own_encoders(settings["tuned"]()), rows)}


async def speed(data, rounds, folder):
    table = Table(data, "bank", folder, alone=True)
    models, labels, rates, losses = river_models(table), table.labels.tolist(), {}, {}
    gc.freeze()  # so that no learner's clock runs while the collector goes over River's events
    for _ in range(rounds):
        report, scores, _ = await table.learn(model="linear")
        runs = {OURS: (report["rows_per_second"], scores)}
        for name, (make, events) in models.items():
            model, scores, started = make(), [], time.perf_counter()
            for event, label in zip(events, labels, strict=True):
                scores.append(model.predict_proba_one(event)[True])
                model.learn_one(event, label)
            runs[name] = len(events) / (time.perf_counter() - started), scores
        for name, (rate, scores) in runs.items():
            rates.setdefault(name, []).append(rate)
            losses[name] = measure(table.labels, scores)
    print("| Learner | Events a second | Ninefold's multiple | Log loss | AUC |\n" + "|---" * 5 + "|")
    for name, own in rates.items():
        times = median(rates[OURS]) / median(own)
        quality = " | ".join(f"{losses[name][key]:.4f}" for key in ("log_loss", "auc"))
        print(f"| {name} | {median(own):,.0f} | {times:.1f} | {quality} |")
    best = min(losses, key=lambda name: losses[name]["log_loss"])
    return best == OURS and median(rates[OURS]) >= LEAST_MULTIPLE * median(rates[SAME_WORK])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["quality", "speed"])
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(TABLES))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--models", nargs="+", default=["mlp", "linear"])
    parser.add_argument("--fit-after", type=int, nargs="+", default=[None], metavar="N", help="in place of the default")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_intermixed_args()
    if unknown := set(arguments.tables) - set(TABLES):
        parser.error(f"there is no table {', '.join(sorted(unknown))}")
    if not (data := os.environ.get("NINEFOLD_TEST_DATA")):
        parser.error(f"set NINEFOLD_TEST_DATA to the folder that holds {', '.join(TABLES)}")
    if arguments.what == "speed":
        if find_spec("river") is None:
            parser.error("`speed` needs River: pip install river")
        with tempfile.TemporaryDirectory() as folder:
            return asyncio.run(speed(Path(data), arguments.rounds, Path(folder)))
    met = True
    print(f"| {' | '.join(COLUMNS)} |\n" + "|---" * len(COLUMNS) + "|")
    for name in arguments.tables or TABLES:
        with tempfile.TemporaryDirectory() as folder:
            met &= asyncio.run(quality(Path(data), name, arguments, Path(folder)))
    return met


if __name__ == "__main__":
    raise SystemExit(not main())
