"""The reader against pyarrow alone on clean generated CSV, and its memory at ten times the rows.

    python -m loadtests.reading [--rows N] [CSV...]

Reading is the pass that every job makes: parsing, and inferring each column's type from all its cells. pyarrow's
`read_csv` has its defaults, so it infers types too, on every core. Times are of 3N rows. Memory is a whole
process's peak.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from ninefold.spec.table import Source, TableOptions
from ninefold.tables.reader import Reader
from ninefold.tables.survey import Survey

ROUNDS = 5


def columns(shape, first, rows):
    random = np.random.default_rng(first)
    table = {"id": 450_000_000_000_000_000 + 7919 * np.arange(first, first + rows)}
    if shape == "floats":
        table |= {f"x{number}": random.normal(size=rows) for number in range(8)}
    elif shape != "ids":
        table |= {
            f"count{n}": pa.array(random.integers(0, 999, rows), mask=random.random(rows) < 0.1) for n in range(3)
        }
        table |= {f"amount{n}": random.lognormal(3, 1, rows).round(2) for n in range(3)}
        table |= {f"kind{n}": np.char.add("kind-", random.integers(0, 50, rows).astype(str)) for n in range(3)}
        table |= {
            "day": np.datetime64("2024-01-01") + random.integers(0, 900, rows),
            "member": random.random(rows) < 0.3,
        }
    return pa.table(table)


def write(path, shape, rows):
    options = pyarrow.csv.WriteOptions(quoting_style="needed" if shape == "mixed, text quoted" else "none")
    with pyarrow.csv.CSVWriter(path, columns(shape, 0, 1).schema, write_options=options) as writer:
        for first in range(0, rows, 100_000):
            writer.write(columns(shape, first, min(100_000, rows - first)))
    return path


def read(path):
    reader = Reader(Source(name="table", path=str(path), options=TableOptions()))
    survey = Survey(reader)
    for batch in reader.batches():
        survey.add(batch)
    return survey.rows, survey.types()


def best_seconds(path):
    """Of rounds that alternate, so that both meet the same machine."""
    times = [[], []]
    for _ in range(ROUNDS):
        for function, seconds in zip((read, pyarrow.csv.read_csv), times, strict=True):
            began = time.perf_counter()
            function(path)
            seconds.append(time.perf_counter() - began)
    return map(min, times)


def peak_mebibytes(*arguments):
    """Through a small process, since a child's peak starts from the size of its parent."""
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    return (
        int(subprocess.check_output([sys.executable, "-c", measure, sys.executable, *map(os.fspath, arguments)])) / 1024
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="*", type=Path, metavar="CSV", help="Further files to time.")
    parser.add_argument("--rows", type=int, default=1_000_000)
    options, missed = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as scratch:
        shapes = "ids", "floats", "mixed", "mixed, text quoted"
        paths = [write(Path(scratch, shape), shape, 3 * options.rows) for shape in shapes]
        print("| Table | MB | Ninefold, s | pyarrow, s | Ratio |\n|---|---|---|---|---|")
        for path in [*paths, *options.files]:
            ours, theirs = best_seconds(path)
            print(
                f"| {path.name} | {path.stat().st_size / 1e6:.0f} | {ours:.3f} | {theirs:.3f} | {ours / theirs:.2f} |"
            )
            missed += [path.name] * (ours > 2 * theirs)

        sizes = [write(Path(scratch, str(times)), "mixed", times * options.rows) for times in (1, 10)]
        commands = {
            "Reading": ["-c", "import sys; from loadtests.reading import read; read(sys.argv[1])"],
            "`data check`": ["-m", "ninefold_cli", "data", "check", "--id", "id", "--home", scratch],
        }
        print(f"\n| Peak MiB | {options.rows:,} rows | {10 * options.rows:,} rows | Ratio |\n|---|---|---|---|")
        for name, command in commands.items():
            short, long = (peak_mebibytes(*command, path) for path in sizes)
            print(f"| {name} | {short:.0f} | {long:.0f} | {long / short:.2f} |")
            missed += [name] * (long > 1.5 * short)
    return f"Missed: {'; '.join(missed)}." if missed else 0


if __name__ == "__main__":
    sys.exit(main())
