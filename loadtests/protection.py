"""What each level of protection leaks and costs, on real tables with default settings.

    NINEFOLD_TEST_DATA=FOLDER python -m loadtests.protection [--seeds 3] [--chart FILE] [noise] [dp] [encrypted] [speed]

noise      the audit's figures and the AUC, under `plain` and `noise`
dp         AUC and calibration against epsilon
encrypted  one seed's AUC, against the same network in the clear
speed      rows a second through real parties
"""

import argparse
import asyncio
import os
import sys
import tempfile
from pathlib import Path
from statistics import mean, median

from loadtests.quality import TABLES
from ninefold.learn.protection.leak import GRADIENT_TESTS, TESTS
from ninefold_matcher.stages import match
from ninefold_trainer.stages import train
from tests.support.companies import Partnership
from tests.support.source_layer import in_the_clear
from tests.support.steps import Rehearsal

NAMES = ("bank", "criteo")
EPSILONS = (0.5, 1.0, 2.0, 4.0, 8.0)


class Table:
    def __init__(self, data, name, folder):
        lead, partner, self.id_column, self.label = TABLES[name]
        self.name, self.folder = name, folder / name
        self.paths = {party: data / name / f"{party}.csv.gz" for party in (lead, partner)}
        self.parties = {party: {"data": str(path), "id": self.id_column} for party, path in self.paths.items()}
        self.parties[lead]["label"] = self.label
        self.matched = asyncio.run(self.job().run("match", match))

    def job(self, **settings):
        return Rehearsal(self.folder, {"name": self.name, "parties": self.parties, "train": settings})

    def train(self, seed=0, **settings):
        """The lead's report. Each seed has a secret of its own too, and so other noise."""
        job = self.last = self.job(seed=seed, **settings)
        job.secret = f"of seed {seed}"
        for party in self.parties:
            job.outcomes[party]["match"] = self.matched[party]
            job.storage[party].clear(f"jobs/{'0' * 16}/checkpoints")
        return asyncio.run(job.run("train", train))[job.terms.lead].report["train"]

    def means(self, seeds, **settings):
        reports = [self.train(seed, **settings) for seed in range(seeds)]
        figures = [one["metrics"] | one["leak"] | {"alone": one["alone"]["auc"]} for one in reports]
        return {key: mean(one[key] for one in figures) for key in figures[0]}


def say(*cells, heading=False):
    print(f"| {' | '.join(f'{one:.3f}' if isinstance(one, float) else str(one) for one in cells)} |", flush=True)
    if heading:
        print("|---" * len(cells) + "|")


def noise(tables, arguments):
    say("Table", "Level", "AUC", *TESTS, heading=True)
    for table in tables:
        plain, noisy = (table.means(arguments.seeds, protection=level) for level in ("plain", "noise"))
        for level, found in ("plain", plain), ("noise", noisy):
            say(table.name, level, found["auc"], *(found[test] for test in TESTS))
        yield plain["direction"] >= 0.9 and max(noisy[test] for test in GRADIENT_TESTS) <= 0.6
        yield plain["auc"] - noisy["auc"] <= 0.02


def dp(tables, arguments):
    say("Table", "Epsilon", "AUC", "Calibration", *TESTS, heading=True)
    curves = {}
    for table in tables:
        runs = [table.means(arguments.seeds, protection="dp", epsilon=epsilon) for epsilon in EPSILONS]
        for epsilon, found in zip(EPSILONS, runs, strict=True):
            say(table.name, f"{epsilon:g}", found["auc"], found["calibration"], *(found[test] for test in TESTS))
            yield epsilon < 1 or abs(found["calibration"] - 1) <= 0.1  # below 1, the flips alone move it by that
        curves[table.name] = [one["auc"] for one in runs], table.means(arguments.seeds, protection="plain")
    if arguments.chart:
        draw(curves, arguments.chart)


def draw(curves, path):
    from matplotlib import figure, rc_context

    chart = figure.Figure((8, 3), layout="constrained")
    for axes, (name, (aucs, plain)) in zip(chart.subplots(1, len(curves)), curves.items(), strict=True):
        axes.axhline(plain["auc"], color="0.3", linestyle="--", linewidth=1, label="plain")
        axes.plot(EPSILONS, aucs, "o-", label="dp")
        axes.axhline(plain["alone"], color="0.3", linestyle=":", linewidth=1, label="the lead alone")
        axes.set(title=name, xlabel="epsilon", ylabel="AUC", xscale="log")
        axes.set_xticks(EPSILONS, [f"{epsilon:g}" for epsilon in EPSILONS])
        axes.minorticks_off()
        axes.spines[["top", "right"]].set_visible(False)
    chart.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "ninefold"}):
        chart.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def encrypted(tables, arguments):
    say("Table", "AUC encrypted", "AUC in the clear", "Epochs", heading=True)
    for table in tables:
        with in_the_clear():
            clear = table.train(protection="encrypted")["metrics"]["auc"]
        report = table.train(protection="encrypted")
        say(table.name, f"{report['metrics']['auc']:.4f}", f"{clear:.4f}", report["epochs"])
        yield abs(report["metrics"]["auc"] - clear) <= 0.005


def speed(tables, arguments):
    """The quick levels take turns, and each has the median of three runs."""
    say("Table", "Level", "Rows a second", "Of plain", heading=True)
    for table in tables:
        rates = {}
        with Partnership(
            table.folder / "real", table.paths.values(), id_column=table.id_column, label=table.label
        ) as pair:
            for level, epochs in [("plain", 4), ("noise", 4), ("dp", 4)] * 3 + [("encrypted", 1)]:
                job = pair.shop.submit(pair.job(train={"protection": level, "epochs": epochs}))
                rates.setdefault(level, []).append(pair.shop.report(job, 1800)["train"]["rows_per_second"])
        shares = {level: median(own) / median(rates["plain"]) for level, own in rates.items()}
        for level, share in shares.items():
            say(
                table.name,
                level,
                f"{median(rates[level]):,.0f}",
                f"{share:.2f}" if share > 0.1 else f"1/{1 / share:.0f}",
            )
        yield shares["noise"] >= 0.8 and shares["encrypted"] >= 1 / 250


def main():
    runs = {run.__name__: run for run in (noise, dp, encrypted, speed)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="*", default=list(runs))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--chart", type=Path)
    arguments = parser.parse_args()
    if not (data := os.environ.get("NINEFOLD_TEST_DATA")):
        parser.error(f"set NINEFOLD_TEST_DATA to the folder that holds {' and '.join(NAMES)}")
    with tempfile.TemporaryDirectory() as folder:
        tables = [Table(Path(data), name, Path(folder)) for name in NAMES]
        met = [one for name in arguments.runs for one in runs[name](tables, arguments)]
    return 0 if all(met) else "A target was missed."


if __name__ == "__main__":
    sys.exit(main())
