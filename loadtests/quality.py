"""Does splitting a network cost quality? Trains on real tables with default settings, split and pooled.

    NINEFOLD_TEST_DATA=FOLDER python -m loadtests.quality [--seeds 3] [TABLE ...]

Split is the real match and train stages, joined in memory. Pooled is the same network on both parties' columns in one
ordinary training loop: one backward pass, no stale weights, full precision, and one learning rate.
"""

import argparse
import asyncio
import copy
import os
import tempfile
import time
from pathlib import Path
from statistics import mean

import torch
from torch import nn
from torch.nn import functional

from ninefold.learn.features import Encoder
from ninefold.learn.lead import choose_schedule
from ninefold.learn.metrics import measure
from ninefold.learn.network import Bottom, Top
from ninefold.learn.optimisers import EMBEDDING_RATE_FACTOR, Adam, RowAdagrad, update_average
from ninefold.learn.sampling import hold_out
from ninefold.learn.scoring import cut_moments
from ninefold.tables.snapshot import Snapshot
from ninefold_matcher.stages import match
from ninefold_trainer.stages import train
from tests.support.steps import Rehearsal

TABLES = {
    "bank": ("bank", "agency", "customer_id", "y"),
    "credit": ("guest", "host", "id", "y"),
    "criteo": ("advertiser", "media", "id", "click"),
}


class Pooled(nn.Module):
    """Every party's bottom and the lead's top, on the rows and batches that the split job has."""

    def __init__(self, snapshots, settings):
        super().__init__()
        lead = snapshots[0]
        roles = hold_out(lead.people, lead.labels, lead.splits, settings.holdout, settings.seed)
        self.schedule = choose_schedule(settings, lead, lead.labels, roles[: lead.matched], alone=True)
        self.labels = lead.labels
        encoders = [Encoder.fit(rows.features, rows.people, self.schedule.training) for rows in snapshots]
        self.inputs = [each.encode(rows.features, lead.matched) for each, rows in zip(encoders, snapshots, strict=True)]
        self.bottoms = nn.ModuleList(Bottom(encoder, settings, place) for place, encoder in enumerate(encoders))
        self.top = Top(settings, partners=len(snapshots) - 1)
        self.top.start_from(self.labels[self.schedule.training])

    def backward(self, step):
        """Leaves the gradients of one batch on the weights, and returns each party's codes and embedded rows."""
        rows = self.schedule.batch(step)
        batches = [inputs.take(rows) for inputs in self.inputs]
        looked_up, cuts = [], []
        for bottom, batch in zip(self.bottoms, batches, strict=True):
            embedded = bottom.look_up(batch).requires_grad_()
            looked_up.append((batch.codes, embedded))
            cuts.append(bottom(batch, embedded))
        logits = self.top(cuts[0], cuts[1:], training=True)
        self.zero_grad()
        functional.binary_cross_entropy_with_logits(logits, torch.from_numpy(self.labels[rows])).backward()
        return looked_up

    @torch.no_grad()
    def measure(self, rows):
        for moments, bottom, inputs in zip(self.top.moments, self.bottoms[1:], self.inputs[1:], strict=True):
            moments.copy_(cut_moments(bottom, inputs, self.schedule.training))
        own, *others = (bottom(inputs.take(rows)) for bottom, inputs in zip(self.bottoms, self.inputs, strict=True))
        return measure(self.labels[rows], self.top(own, others, training=False).numpy())


def train_pooled(snapshots, settings):
    network = Pooled(snapshots, settings)
    schedule, average = network.schedule, copy.deepcopy(network)
    dense = Adam(network.parameters(), schedule.learning_rate)
    sparse = [RowAdagrad(bottom.table, schedule.learning_rate * EMBEDDING_RATE_FACTOR) for bottom in network.bottoms]
    best_loss, best_epoch, best_weights = float("inf"), 0, None
    for epoch in range(schedule.epochs):
        for step in range(epoch * schedule.steps_per_epoch, (epoch + 1) * schedule.steps_per_epoch):
            for optimiser, (codes, embedded) in zip(sparse, network.backward(step), strict=True):
                optimiser.step(codes, embedded.grad)
            dense.step([weight.grad for weight in network.parameters()])
            update_average(average, network, step + 1, schedule.steps_per_epoch)
        loss = average.measure(schedule.validation)["log_loss"]
        if loss < best_loss:
            best_loss, best_epoch, best_weights = loss, epoch, copy.deepcopy(average.state_dict())
        if epoch - best_epoch >= schedule.patience:
            break
    network.load_state_dict(best_weights)
    return network.measure(schedule.holdout)


async def compare(data, table, seeds, folder):
    """For each seed, the lead's report, with the pooled network's metrics and the whole stage's seconds."""
    lead, partner, id_column, label = TABLES[table]
    parties = {party: {"data": str(data / table / f"{party}.csv.gz"), "id": id_column} for party in (lead, partner)}
    parties[lead]["label"] = label
    matching = Rehearsal(folder, {"name": table, "parties": parties, "train": {}})
    matched = await matching.run("match", match)
    snapshots = [Snapshot.load(matching.storage[party], matched[party].rows) for party in parties]
    runs = []
    for seed in seeds:
        job = Rehearsal(folder, {"name": table, "parties": parties, "train": {"seed": seed}})
        for party in parties:
            job.outcomes[party]["match"] = matched[party]
            job.storage[party].clear(f"jobs/{'0' * 16}/checkpoints")  # those of the seed before
        started = time.perf_counter()
        report = (await job.run("train", train))[lead].report["train"]
        report["stage_seconds"] = time.perf_counter() - started
        runs.append(report | {"pooled": train_pooled(snapshots, job.terms.train)})
    return runs


def _row(table, seed, runs):
    def average(model, metric):
        return f"{mean(run[model][metric] for run in runs):.4f}"

    cells = [average(model, "auc") for model in ("alone", "metrics", "pooled")]
    cells += [average(model, "log_loss") for model in ("metrics", "pooled")]
    cells += [f"{mean(run[key] for run in runs):.1f}" for key in ("epochs", "stage_seconds")]
    return f"| {table} | {seed} | {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tables", nargs="*", metavar="TABLE", help=", ".join(TABLES))
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    if unknown := set(arguments.tables) - set(TABLES):
        parser.error(f"there is no table {', '.join(sorted(unknown))}")
    if not (data := os.environ.get("NINEFOLD_TEST_DATA")):
        parser.error(f"set NINEFOLD_TEST_DATA to the folder that holds {', '.join(TABLES)}")
    print("| Table | Seed | AUC alone | AUC split | AUC pooled | Log loss split | Log loss pooled | Epochs | Seconds |")
    print("|---" * 9 + "|")
    for table in arguments.tables or TABLES:
        with tempfile.TemporaryDirectory() as folder:
            runs = asyncio.run(compare(Path(data), table, range(arguments.seeds), Path(folder)))
        for seed, run in enumerate(runs):
            print(_row(table, seed, [run]))
        print(_row(table, "mean", runs), flush=True)


if __name__ == "__main__":
    main()
