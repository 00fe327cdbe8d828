"""Policies against known truths.

    python -m loadtests.policy pipeline DATA_FOLDER
    python -m loadtests.policy coverage [--runs 200] [--only NAME]
    python -m loadtests.policy tables DATA_FOLDER
    python -m loadtests.policy partner [--seeds 5] [--only NAME ...] [--dp] [--cut-width N]
    python -m loadtests.policy sequences

`pipeline` needs the Open Bandit Pipeline (`obp`), which is no dependency of Ninefold. It runs a job on each file of the
Open Bandit Dataset, and gives that job's held-out rows, choices and reward model to the Pipeline's estimators.
`coverage` runs whole jobs on generated logs: at least 90% of their intervals must hold the learned policy's true value.
`tables` turns labelled tables into logs: the policy must close 80% of the gap to a supervised model.
`partner` compares default jobs with `plain` ones: they must keep 80% of what the partner adds to the true value.
"""

import argparse
import asyncio
import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import pyarrow.csv

from ninefold.jobs.policy import evaluation
from ninefold.jobs.policy.bandits import Decisions
from ninefold.jobs.policy.trial import LOGGED, NEW
from tests.jobs.policy.jobs import OPEN_BANDIT, SMALL, PolicyJob, gap_closed
from tests.jobs.policy.logs import Bandit, Courses, Offers, Shop, lean, mediocre, play

BANDITS = {
    "clicks": {"rows": 4000},
    "rare clicks": {"rows": 6000, "base": -5.0},
    "skewed amounts, five visits each": {"rows": 4000, "amounts": True, "visits": 5},
    "20 actions, uneven logging": {"rows": 4000, "actions": 20, "skew": 2.0},
}
WITH_PARTNER = {
    "clicks": partial(Bandit, 20_000),
    "offers": partial(Offers, 20_000),
    "courses": partial(Courses, 4000),
}
LEAST_KEPT = 0.8
TOLD = ("reward", "action")


def by_pipeline(rewards, propensities, chances, predicted, expected):
    """Of two actions: the logged one, and all that the new policy does in its place."""
    from obp.ope import DoublyRobust, InverseProbabilityWeighting, SelfNormalizedInverseProbabilityWeighting

    others = np.divide(expected - chances * predicted, 1 - chances, out=np.zeros(len(chances)), where=chances < 1)
    inputs = {
        "reward": rewards,
        "action": np.zeros(len(rewards), int),
        "pscore": propensities,
        "action_dist": np.stack([chances, 1 - chances], 1)[:, :, None],
        "estimated_rewards_by_reg_model": np.stack([predicted, others], 1)[:, :, None],
    }
    kinds = InverseProbabilityWeighting, SelfNormalizedInverseProbabilityWeighting, DoublyRobust
    return [float(kind().estimate_policy_value(**inputs)) for kind in kinds]


async def pipeline(folder, data):
    gaps = []
    for path in sorted((data / "bandit").glob("*.csv.gz")):
        with mock.patch.object(evaluation, "_of_bandit", wraps=evaluation._of_bandit) as spy:
            report = await PolicyJob(folder / path.name, path, options=OPEN_BANDIT).learn()
        trial, _, decisions, chances = spy.call_args.args
        inputs = decisions.rewards, decisions.propensities, chances[NEW], trial.values[LOGGED], trial.values[NEW]
        theirs = np.clip(by_pipeline(*inputs), 0, 1)
        gaps.append(np.abs(theirs - [one["value"] for one in report["estimates"].values()]).max())
        print(
            f"{path.name}: {report['value']:.4f} ({report['low']:.4f} to {report['high']:.4f}), effective sample size "
            f"{report['effective_sample_size']:.0f}, supported: {report['supported']}; gap {gaps[-1]:.0e}"
        )

    log = pyarrow.csv.read_csv(data / "bandit" / "bts-all.csv.gz")
    rewards, propensities, items = (log[name].to_numpy() for name in ("click", "propensity_score", "item_id"))
    rates, rows = np.bincount(items, rewards) / np.bincount(items), len(log)
    chances, model = np.full(rows, 1 / len(rates)), (rates[items], np.full(rows, rates.mean()))
    decisions = Decisions(rewards * 1.0, propensities, np.ones(rows), np.arange(rows), (0, 1))
    ours = decisions.ips(chances), decisions.snips(chances), decisions.doubly_robust(chances, *model)
    names = "IPS", "SNIPS", "doubly robust"
    for name, own, theirs in zip(names, ours, by_pipeline(rewards, propensities, chances, *model), strict=True):
        gaps.append(abs(own.value - theirs))
        print(
            f"The random policy from bts-all, {name}: {own.value:.6f} and the Pipeline's {theirs:.6f}; {own.interval()}"
        )
    print(f"The largest gap is {max(gaps):.0e}")
    return ["agreement"] * (not max(gaps) < 1e-9)


async def coverage(folder, runs, only):
    async def bandit(seed, world):
        job = PolicyJob(folder / "job", Bandit(seed=seed, **world).pooled)
        fresh = Bandit(seed=10**6, **world | {"rows": 100_000})
        report = await job.learn()
        return report["estimates"], fresh.value(job.actor()(fresh.pooled))

    async def gain(seed, world):
        """Over a version that is about as good, where a wrong interval would promote a worse one."""
        log, fresh = Bandit(seed=seed, **world).pooled, Bandit(100_000, seed=10**6)
        await (before := PolicyJob(folder / "job" / "before", log, **SMALL)).learn()
        job = PolicyJob(folder / "job", log, after=before, warm_start=True, epochs=1, **SMALL)
        report = await job.learn()
        new, old = (fresh.value(one.actor()(fresh.pooled)) for one in (job, before))
        return {"gain": {key: old + value for key, value in report["current"]["gain"].items()}}, new

    async def sequences(seed, shop):
        log, _ = shop.run(shop.at_random, 1000, seed)
        job = PolicyJob(folder / "job", log, options={"episode": "id"}, **SMALL)
        report = await job.learn()
        return {"fitted_q": report}, shop.run(job.actor(), 20_000, 10**6, report["discount"])[1].mean()

    missed = []
    worlds = {name: (bandit, world) for name, world in BANDITS.items()} | {"shop": (sequences, Shop())}
    worlds["next version"] = gain, BANDITS["clicks"]
    for name, (run, world) in worlds.items():
        found = {}
        for seed in range(runs) if only in (None, name) else ():
            estimates, truth = await run(seed, world)
            shutil.rmtree(folder / "job")
            for estimator, one in estimates.items():
                row = (one["low"] <= truth <= one["high"], (one["high"] - one["low"]) / truth) if one else (0, np.nan)
                found.setdefault(estimator, []).append(row)
        for estimator, rows in found.items():
            held, widths = np.array(rows).T
            print(
                f"{name}, {estimator}: {held.mean():.1%} covered; width {np.nanmedian(widths):.0%} of the truth",
                flush=True,
            )
            missed += [f"{name}, {estimator}"] * bool(held.mean() < 0.9)
    return missed


async def tables(folder, data):
    def joined(name, one, other, key):
        one, other = (pyarrow.csv.read_csv(data / name / f"{part}.csv.gz") for part in (one, other))
        return one.join(other, key, join_type="inner", right_suffix="_theirs").sort_by(key).drop_columns(key)

    bank, missed = joined("bank", "bank", "agency", "customer_id"), []
    cora = pyarrow.csv.read_csv(data / "cora" / "nodes.csv.gz").drop_columns(["node_id", "split"])
    problems = {"bank, y": bank, "bank, job": bank, "bank, month": bank}
    problems |= {"credit, y": joined("credit", "guest", "host", "id"), "cora, label": cora}
    for name, table in problems.items():
        label = name.rpartition(" ")[2]
        runs = [await gap_closed(folder / f"{name} {seed}", table, label, seed) for seed in range(3)]
        logged, learned, supervised = np.mean(runs, axis=0)
        share = (learned - logged) / (supervised - logged)
        print(
            f"{name}: {len(table):,} rows, {len(table[label].unique())} actions; logged {logged:.3f}, learned "
            f"{learned:.3f}, supervised {supervised:.3f}: {share:.0%} of the gap",
            flush=True,
        )
        missed += [name] * bool(share < 0.8)
    return missed


async def partner(folder, seeds, only, dp, cut_width):
    missed, levels = [], {"alone": None, "plain": "plain", "default": None} | ({"dp": "dp"} if dp else {})
    for name in only or WITH_PARTNER:
        values, scores = {level: [] for level in levels}, set()
        for seed in range(seeds):
            world = WITH_PARTNER[name](seed=seed)
            for level, protection in levels.items():
                if level == "dp" and not set(world.shop["reward"]) <= {0, 1}:
                    continue
                paper = None if level == "alone" else world.paper
                settings = {"protection": protection, "cut_width": cut_width if level == "default" else None}
                job = PolicyJob(folder / "job", world.shop, paper, seed=seed, **settings)
                job.secret = f"of seed {seed}"
                await job.learn()
                values[level].append(world.value(await job.chosen()))
                shutil.rmtree(folder / "job")
                report = job.outcome.report["train"]
                scores |= {report["cut_width"]} if level == "default" else set()
                told = "".join(
                    f", {key} {one:.2f}" for key, one in report.get("leak", {}).items() if key in TOLD and one
                )
                print(f"  {name}, seed {seed}, {level}: {values[level][-1]:.3f}{told}", flush=True)
        means = {level: np.mean(own) for level, own in values.items() if own}
        kept = (means["default"] - means["alone"]) / (means["plain"] - means["alone"])
        figures = ", ".join(f"{level} {value:.3f}" for level, value in means.items())
        print(f"{name}: {figures}. With {sorted(scores)} scores, the default keeps {kept:.0%} of the lift", flush=True)
        missed += [name] if kept < LEAST_KEPT or means["plain"] <= means["alone"] else []
    return missed


async def sequences(folder):
    def say(name, returns):
        print(f"  {name}: {returns.mean():.2f} ± {1.96 * returns.std() / len(returns) ** 0.5:.2f}", flush=True)
        return returns.mean()

    shop, earned, missed = Shop(), {}, []
    log, returns = shop.run(shop.at_random, 3000)
    print("The simulated shop, for a customer's 12 weeks:")
    say("logged", returns)
    for name, options in {"bandit": {}, "sequential": {"episode": "id"}}.items():
        await (job := PolicyJob(folder / name, log, options=options)).learn()
        earned[name] = say(name, shop.run(job.actor(), 20_000, 1)[1])
    missed += ["shop"] * bool(earned["sequential"] <= earned["bandit"])

    games = {
        "CartPole-v1": (mediocre(lean, 2, 0.3), 500),
        "Acrobot-v1": (mediocre(lambda state: 2 * (state["x5"] > 0), 3, 0.6), 200),
        "FrozenLake-v1": (mediocre(lambda state: np.ones(len(state["place"]), int), 4, 0.8), 5000),
    }
    for name, (logging, episodes) in games.items():
        log, returns = play(name, logging, episodes)
        report = await (job := PolicyJob(folder / name, log)).learn()
        print(f"{name}, from {episodes:,} episodes of {len(log['time']):,} steps:")
        missed += [name] * bool(say("logged", returns) >= say("learned", play(name, job.actor(), 200, 1)[1]))
        truth = play(name, job.actor(), 200, 1, report["discount"])[1].mean()
        print(f"  discounted: {truth:.2f}; estimated {report['low']:.2f} to {report['high']:.2f}; {report['doubts']}")
    return missed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    for command in pipeline, coverage, tables, partner, sequences:
        (own := commands.add_parser(command.__name__)).set_defaults(command=command)
        if command in (pipeline, tables):
            own.add_argument("data", type=Path)
        elif command is partner:
            own.add_argument("--seeds", type=int, default=5)
            own.add_argument("--only", nargs="+", choices=WITH_PARTNER)
            own.add_argument("--dp", action="store_true")
            own.add_argument("--cut-width", type=int)
        elif command is coverage:
            own.add_argument("--runs", type=int, default=200)
            own.add_argument("--only", choices=[*BANDITS, "shop", "next version"])
    arguments = vars(parser.parse_args())
    with tempfile.TemporaryDirectory() as folder:
        if missed := asyncio.run(arguments.pop("command")(Path(folder), **arguments)):
            sys.exit(f"Missed: {'; '.join(missed)}")


if __name__ == "__main__":
    main()
