"""Graph models on real data.

    python -m loadtests.graph_quality cora DATA_FOLDER [--seeds 5]
    python -m loadtests.graph_quality movielens

Cora's targets, as the mean accuracy on its 1,000 test nodes: 0.81 for gcn and 0.79 for sage on the standard split, and
0.840 for gcn when all nodes that neither validate nor test are trained on, as in Galileo. On MovieLens-100k, as a
graph of users, films and genres, each model must beat popularity on ratings that the job never sees. That figure is
worked out here, from nodes.parquet: the AUC of a held-out film against one that the user has not rated.
"""

import argparse
import asyncio
import sys
import tempfile
from pathlib import Path
from statistics import mean

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from loadtests.recall import movielens
from ninefold.evaluation.metrics import Chances
from tests.jobs.graph.jobs import GraphJob

CORA = {("standard", "gcn"): 0.81, ("standard", "sage"): 0.79, ("Galileo's", "gcn"): 0.84}
MODELS = ("node2vec", "line", "han", "gatne", "gcn", "sage")


async def cora(folder, data, seeds):
    nodes, jobs, missed = pyarrow.csv.read_csv(data / "cora" / "nodes.csv.gz"), {}, []
    more = nodes.set_column(
        nodes.column_names.index("split"), "split", pc.replace_substring(nodes["split"], "none", "train")
    )
    for split, table in {"standard": nodes, "Galileo's": more}.items():
        options = {"id": "node_id", "split": "split"}
        jobs[split] = GraphJob(folder / split, table, data / "cora" / "edges.csv.gz", options, task="classify")
    for (split, model), target in CORA.items():
        reports = [await jobs[split].train(model=model, seed=seed) for seed in range(seeds)]
        figures = [report["metrics"]["accuracy"] for report in reports]
        print(
            f"{model} on the {split} split: {mean(figures):.3f} ({min(figures):.3f} to {max(figures):.3f}), "
            f"in {mean(report['seconds'] for report in reports):.0f} s",
            flush=True,
        )
        missed += [f"{model} on the {split} split"] * (mean(figures) < target)
    return missed


def film_graph():
    """Nodes, edges, and triples of a user, a held-out film and an unrated one, as rows of the nodes."""
    ratings, films, rng = movielens("inter"), movielens("item").to_pylist(), np.random.default_rng(0)
    pairs = [(f"user {one['user_id']}", f"film {one['item_id']}") for one in ratings.to_pylist()]
    genres = [(f"film {one['item_id']}", f"genre {genre}") for one in films for genre in one["class"].split()]
    ids = sorted({name for pair in pairs + genres for name in pair})
    rows, held = {name: row for row, name in enumerate(ids)}, rng.random(len(pairs)) < 0.1
    kept = [pair for pair, out in zip(pairs, held, strict=True) if not out] + genres
    rated, all_films, triples = set(pairs), [name for name in ids if name.startswith("film")], []
    for user, film in (pair for pair, out in zip(pairs, held, strict=True) if out):
        while (user, other := all_films[rng.integers(len(all_films))]) in rated:
            pass
        triples.append([rows[user], rows[film], rows[other]])
    nodes = {"id": ids, "type": [name.split()[0] for name in ids]}
    return nodes, dict(zip(("src", "dst"), map(list, zip(*kept, strict=True)), strict=True)), np.array(triples)


def auc(scores):
    return Chances(np.tile([True, False], len(scores)), scores.ravel()).auc(np.ones(scores.size))


async def films(folder, models):
    nodes, edges, triples = film_graph()
    ends = pc.index_in(pa.array(edges["src"] + edges["dst"]), pa.array(nodes["id"]))
    degrees = np.bincount(ends, minlength=len(nodes["id"]))[triples]
    popularity = max(auc(degrees[:, 1:] * own) for own in (1, degrees[:, :1]))
    print(f"Popularity: AUC {popularity:.3f}, on {len(triples):,} held-out ratings", flush=True)
    job, missed = GraphJob(folder, nodes, edges, task="link", holdout=0), []
    for model in models:
        report = await job.train(model=model)
        vectors = np.array(job.nodes["embedding"].to_pylist())[triples]
        figure = auc((vectors[:, :1] * vectors[:, 1:]).sum(2))
        print(f"{model}: AUC {figure:.3f}, after {report['epochs']} epochs in {report['seconds']:.0f} s", flush=True)
        missed += [model] * (figure <= popularity)
    return missed


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("graph", choices=("cora", "movielens"))
    parser.add_argument("data", nargs="?", type=Path, default=Path())
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        missed = asyncio.run(
            cora(folder, options.data, options.seeds) if options.graph == "cora" else films(folder, options.models)
        )
    return f"Missed: {', '.join(missed)}." if missed else 0


if __name__ == "__main__":
    sys.exit(main())
