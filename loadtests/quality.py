"""Does splitting a network cost quality? Trains on real tables under `plain`, split and pooled.

    NINEFOLD_TEST_DATA=FOLDER python -m loadtests.quality [--seeds 5] [TABLE ...]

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

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from ninefold.evaluation import splits
from ninefold.evaluation.metrics import Chances
from ninefold.nn.encoded_rows import Encoded
from ninefold.nn.network import Bottom, Design, NetworkInputs, Top, first_key
from ninefold.nn.objectives import BinaryObjective
from ninefold.nn.optimisers import EMBEDDING_RATE_FACTOR, Adam, RowAdagrad, update_average
from ninefold.nn.process_group import ALONE
from ninefold.nn.schedule import Schedule
from ninefold.nn.scoring import cut_moments
from ninefold.tables.snapshot import TRAIN, SnapshotFile
from tests.support.steps import Rehearsal

TABLES = {
    "bank": ("bank", "agency", "customer_id", "y"),
    "credit": ("guest", "host", "id", "y"),
    "criteo": ("advertiser", "media", "id", "click"),
}


class Pooled(nn.Module):
    """Every party's bottom and the lead's top, on the rows and batches that the split job has."""

    def __init__(self, job):
        """`job` is a rehearsal that has been matched."""
        super().__init__()
        settings, self.rows, keys = job.terms.train, [], []
        for party in job.terms.parties:
            step = job.context(party, job.terms.plan[1])
            with SnapshotFile.open(step.storage, step.earlier["match"].rows) as snapshot:
                if step.leads:
                    matched = splits.hold_out(snapshot, settings)[: snapshot.matched]
                    self.schedule = Schedule.choose(
                        settings, splits.with_validation(snapshot, matched, settings), alone=True
                    )
                    prior = BinaryObjective().prior(splits.tally(snapshot, self.schedule.roles == TRAIN, 2))
                self.rows.append(
                    Encoded.of(step, ALONE, snapshot, step.earlier["match"].features, self.schedule.roles, None)
                )
            keys.append(b"" if step.leads else first_key(step.secret, self.rows[-1].training.sample))
        design = Design.new(settings, 1, None, bottoms=len(self.rows) - 1)
        self.bottoms = nn.ModuleList(
            Bottom(rows.encoder, design, place, keys[place]) for place, rows in enumerate(self.rows)
        )
        self.top = Top(design, partners=len(self.rows) - 1)
        self.top.start_from(prior)

    def backward(self, step):
        """Leaves the gradients of one batch on the weights, and returns each party's codes and embedded rows."""
        batches = [rows.training.shuffled(*self.schedule.batch(step)) for rows in self.rows]
        looked_up, cuts = [], []
        for bottom, inputs in zip(self.bottoms, map(NetworkInputs.of, batches), strict=True):
            embedded = bottom.look_up(inputs).values.requires_grad_()
            looked_up.append((inputs.codes, embedded))
            cuts.append(bottom(inputs, embedded))
        logits, labels = self.top(cuts[0], cuts[1:], training=True)[:, 0], batches[0]["targets"][:, 0].copy()
        self.zero_grad()
        losses = functional.binary_cross_entropy_with_logits(logits, torch.from_numpy(labels), reduction="none")
        (losses @ (torch.ones(len(labels)) / len(labels))).backward()
        return looked_up

    @torch.no_grad()
    def measure(self, role):
        for moments, bottom, theirs in zip(self.top.moments, self.bottoms[1:], self.rows[1:], strict=True):
            moments.copy_(cut_moments(bottom, theirs.training))
        records = [np.concatenate(list(getattr(own, role).chunks())) for own in self.rows]
        own, *others = (bottom(NetworkInputs.of(one)) for bottom, one in zip(self.bottoms, records, strict=True))
        chances = Chances(records[0]["targets"][:, 0] > 0, self.top(own, others, training=False)[:, 0].numpy())
        return chances.measure(np.ones(len(own)))


def train_pooled(job):
    network = Pooled(job)
    schedule, average = network.schedule, copy.deepcopy(network, {id(network.rows): network.rows})
    dense = Adam(network.parameters(), schedule.learning_rate)
    sparse = [RowAdagrad(bottom.table, schedule.learning_rate * EMBEDDING_RATE_FACTOR) for bottom in network.bottoms]
    best_loss, best_epoch, best_weights = float("inf"), 0, None
    for epoch in range(schedule.epochs):
        for step in range(epoch * schedule.steps_per_epoch, (epoch + 1) * schedule.steps_per_epoch):
            for optimiser, (codes, embedded) in zip(sparse, network.backward(step), strict=True):
                optimiser.step(codes, embedded.grad)
            dense.step([weight.grad for weight in network.parameters()])
            update_average(average, network, step + 1, schedule.steps_per_epoch)
        loss = average.measure("validation")["log_loss"]
        if loss < best_loss:
            best_loss, best_epoch, best_weights = loss, epoch, copy.deepcopy(average.state_dict())
        if epoch - best_epoch >= schedule.patience:
            break
    network.load_state_dict(best_weights)
    return network.measure("holdout")


async def compare(data, table, seeds, folder):
    """For each seed, the lead's report, with the pooled network's metrics and the whole stage's seconds."""
    lead, partner, id_column, label = TABLES[table]
    parties = {party: {"data": str(data / table / f"{party}.csv.gz"), "id": id_column} for party in (lead, partner)}
    parties[lead]["label"] = label
    matching = Rehearsal(folder, {"name": table, "parties": parties, "train": {"protection": "plain"}})
    matched = await matching.run("match")
    runs = []
    for seed in seeds:
        job = Rehearsal(folder, {"name": table, "parties": parties, "train": {"seed": seed, "protection": "plain"}})
        for party in parties:
            job.outcomes[party]["match"] = matched[party]
            job.storage[party].clear(f"jobs/{'0' * 16}/checkpoints")  # those of the seed before
        started = time.perf_counter()
        report = (await job.run("train"))[lead].report["train"]
        report["stage_seconds"] = time.perf_counter() - started
        runs.append(report | {"pooled": train_pooled(job)})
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
    parser.add_argument("--seeds", type=int, default=5)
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
