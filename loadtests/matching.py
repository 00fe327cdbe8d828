"""The whole `ninefold local` command on generated 18-digit IDs, half of them shared, under each protocol.

    python -m loadtests.matching [PROTOCOL:IDS...]

CPU time is of every process of both parties, start-up included.
"""

import argparse
import json
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from tests.support.companies import ninefold

JOB = """name = "ids"
parties.a = {{ data = "a.csv", id = "id" }}
parties.b = {{ data = "b.csv", id = "id" }}
match.protocol = "{}"
"""


def write_ids(folder, count):
    random = np.random.default_rng(0)
    ids = 10**17 + np.cumsum(random.integers(1, 10**9, count + count // 2))
    random.shuffle(ids)
    for name, own in ("a", ids[:count]), ("b", ids[count // 2 :]):
        pyarrow.csv.write_csv(pa.table({"id": random.permutation(own)}), folder / f"{name}.csv")


def measure(folder, protocol, count):
    write_ids(folder, count)
    (folder / "job.toml").write_text(JOB.format(protocol))
    before, began = resource.getrusage(resource.RUSAGE_CHILDREN), time.monotonic()
    ninefold("local", folder / "job.toml", "--out", folder / "out")
    wall, after = time.monotonic() - began, resource.getrusage(resource.RUSAGE_CHILDREN)
    reports = [json.loads((folder / "out" / party / "report.json").read_text())["match"] for party in "ab"]
    assert [report["matched"] for report in reports] == [count - count // 2] * 2
    cpu = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return cpu, wall, sum(report["bytes_sent"] for report in reports) / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="*", metavar="PROTOCOL:IDS", default=["ecdh:50000", "vole:50000", "vole:1000000"])
    print("| Protocol | IDs a side | CPU, s | Wall, s | Sent, MB |\n|---|---|---|---|---|")
    for protocol, count in (run.split(":") for run in parser.parse_args().runs):
        with tempfile.TemporaryDirectory() as folder:
            figures = " | ".join(f"{figure:.1f}" for figure in measure(Path(folder), protocol, int(count)))
        print(f"| {protocol} | {int(count):,} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
