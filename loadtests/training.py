"""What a split network costs in training, under `plain`, on generated tables of Criteo's shape at batch 1024.

    python -m loadtests.training [speed] [memory] [depth] [workers]

speed   real parties against the same network pooled in one process, and against it in ordinary torch
memory  a party's peak at 1 and at 10 million rows, from the match to the end of training, and what a row costs
depth   the default pipeline against lock-step, at 10 million rows
workers two against one, at 10 million rows
"""

import argparse
import asyncio
import contextlib
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil
import torch
from torch import nn
from torch.nn import functional

from loadtests.criteo import write_criteo
from loadtests.quality import Pooled
from ninefold.nn.network import NetworkInputs
from ninefold.nn.optimisers import EMBEDDING_RATE_FACTOR, Adam, RowAdagrad
from tests.support.companies import ENDED, Partnership
from tests.support.folders import files_under, read_each
from tests.support.servers import Kafka, Redis
from tests.support.steps import Rehearsal

TRAIN = {"batch_size": 1024, "epochs": 1, "protection": "plain"}
SPEED_ROWS, TIMED_STEPS = 500_000, 150


def federated(folder, tables, train=TRAIN, **options):
    """The lead's report, and each party's costs."""
    with Partnership(Path(tempfile.mkdtemp(dir=folder)), tables, **options) as pair:
        job, costs = pair.shop.submit(pair.job(train=train)), [Costs(company) for company in pair.both]
        while (status := pair.shop.status(job))["state"] not in ENDED:
            for own in costs:
                with contextlib.suppress(psutil.Error, FileNotFoundError):
                    own.look(status["step"])
            time.sleep(1)
        return pair.shop.report(job)["train"], costs


class Costs:
    """A party's most memory and storage at one time, and the processor time of all its processes in each step."""

    def __init__(self, company):
        self.company, self.memory, self.storage, self.seconds, self.seen = company, 0, 0, Counter(), {}

    def look(self, step):
        services = [psutil.Process(one.pid) for one in self.company.processes.values()]
        processes = [*services, *self.company.workers()]
        self.memory = max(self.memory, sum(one.memory_info().rss for one in processes))
        for process in processes:
            used = sum(process.cpu_times()[:2])
            self.seconds[step] += used - self.seen.get(process.pid, 0)
            self.seen[process.pid] = used
        sizes = read_each(files_under(self.company.home.storage_folder), lambda file: file.stat().st_size)
        self.storage = max(self.storage, sum(sizes.values()))

    def __str__(self):
        times = ", ".join(f"{self.seconds[step]:,.0f} s to {step}" for step in ("match", "train"))
        return f"{self.memory / 2**20:,.0f} MiB of memory, {self.storage / 1e6:,.0f} MB of storage, {times}"


def best_rate(learn):
    """With one thread or with two, whichever is faster."""
    rates = []
    for threads in 1, 2:
        torch.set_num_threads(threads)
        for step in range(-20, TIMED_STEPS):
            if step == 0:
                began = time.perf_counter()
            learn(step + 20)
        rates.append(TIMED_STEPS * TRAIN["batch_size"] / (time.perf_counter() - began))
    return max(rates)


def tuned(network):
    """The product's own kernels and optimisers, with one backward pass and nothing to send."""
    rate = network.schedule.learning_rate
    dense = Adam(network.parameters(), rate)
    sparse = [RowAdagrad(bottom.table, rate * EMBEDDING_RATE_FACTOR) for bottom in network.bottoms]

    def learn(step):
        for optimiser, (codes, embedded) in zip(sparse, network.backward(step), strict=True):
            optimiser.step(codes, embedded.grad)
        dense.step([weight.grad for weight in network.parameters()])

    return learn


def ordinary(network):
    """A table for each column, SparseAdam, and torch's own layers."""
    encoders = [rows.encoder for rows in network.rows]
    tables = [[nn.Embedding(len(rows), 16, sparse=True) for rows in one.table_rows.values()] for one in encoders]
    widths = [16 * len(one.fields) + len(one.quantiles) for one in encoders]
    bottoms = nn.ModuleList(nn.Sequential(nn.Linear(width, 256), nn.ReLU(), nn.Linear(256, 64)) for width in widths)
    top = nn.Sequential(nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 1))
    sparse = torch.optim.SparseAdam([table.weight for own in tables for table in own])
    dense = torch.optim.Adam([*bottoms.parameters(), *top.parameters()])

    def learn(step):
        batches, cuts = [rows.training.shuffled(*network.schedule.batch(step)) for rows in network.rows], []
        for encoder, own, bottom, inputs in zip(encoders, tables, bottoms, map(NetworkInputs.of, batches), strict=True):
            columns = zip(own, inputs.codes.T, encoder.table_rows.values(), strict=True)
            embedded = [table(codes - rows.start) for table, codes, rows in columns]
            cuts.append(bottom(torch.cat([*embedded, inputs.numbers], dim=1)))
        labels = torch.from_numpy(batches[0]["targets"][:, :1].copy())
        functional.binary_cross_entropy_with_logits(top(torch.cat(cuts, dim=1)), labels).backward()
        for optimiser in sparse, dense:
            optimiser.step()
            optimiser.zero_grad()

    return learn


def speed(folder):
    lead, partner = tables = write_criteo(folder / "speed", SPEED_ROWS)
    parties = {"a": {"data": str(lead), "id": "id", "label": "y"}, "b": {"data": str(partner), "id": "id"}}
    job = Rehearsal(folder / "pooled", {"name": "pooled", "parties": parties, "train": TRAIN})
    asyncio.run(job.run("match"))
    network = Pooled(job)
    pooled, plain = best_rate(tuned(network)), best_rate(ordinary(network))
    print(f"| Path | Rows a second | Of pooled |\n|---|---|---|\n| Pooled, tuned | {pooled:,.0f} | 1 |")
    print(f"| Pooled, in ordinary torch | {plain:,.0f} | {plain / pooled:.2f} |", flush=True)

    def within(name, least, **options):
        rate = federated(folder, tables, **options)[0]["rows_per_second"]
        print(f"| {name} | {rate:,.0f} | {rate / pooled:.2f} |", flush=True)
        return not least or (rate >= least * pooled and rate > plain)

    met = [
        within("Embedded", 0.8),
        within("Embedded, 50 ms round trip", 0.75, link={"round_trip": 0.05}),
        within("Embedded, 50 ms and 100 Mbit/s", 0, link={"round_trip": 0.05, "rate": 100e6}),
    ]
    with Kafka() as kafka, Redis() as redis:
        return all([*met, within("Kafka", 0.55, servers=(kafka, redis))])


def at_scale(folder, runs):
    def run(name, tables, **settings):
        report, (lead, partner) = federated(folder, tables, TRAIN | settings)
        print(f"{name}: {report['rows_per_second']:,.0f} rows a second, {report['metrics']}")
        print(f"  the lead: {lead}\n  the partner: {partner}", flush=True)
        return report["metrics"], max(lead.memory, partner.memory)

    metrics, peak = run("10 million rows", tables := write_criteo(folder / "10m", 10**7))
    met = []
    if "memory" in runs:
        met.append(peak <= 1.5 * run("1 million rows", write_criteo(folder / "1m", 10**6))[1])
    for name, title, settings in ("depth", "Lock-step", {"pipeline": 0}), ("workers", "Two workers", {"workers": 2}):
        if name in runs:
            other, _ = run(title, tables, **settings)
            met += [abs(other[metric] - metrics[metric]) <= 0.002 for metric in ("auc", "log_loss")]
    return all(met)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="*", default=["speed", "memory", "depth", "workers"])
    runs, met = set(parser.parse_args().runs), []
    with tempfile.TemporaryDirectory() as scratch:
        if "speed" in runs:
            met.append(speed(Path(scratch)))
        if runs - {"speed"}:
            met.append(at_scale(Path(scratch), runs))
    return 0 if all(met) else "A target was missed."


if __name__ == "__main__":
    sys.exit(main())
