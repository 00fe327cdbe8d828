"""Speed under `plain` through real parties: lock-step against the default pipeline, over a slow link and on Kafka.

    python -m loadtests.pipelining [--rows N]

With NINEFOLD_TEST_DATA set, `bank` is measured too: a table so small that an epoch is a few round trips.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from tests.support.companies import Partnership
from tests.support.people import write_people
from tests.support.servers import Kafka, Redis

TARGET = 4


def rates(folder, tables, id_column, epochs, **options):
    """Rows a second in lock-step and at the default depth, and that depth."""
    with Partnership(folder, tables, id_column=id_column, **options) as pair:
        reports = []
        for depth in {"pipeline": 0}, {}:
            job = pair.shop.submit(pair.job(train={"batch_size": 1024, "protection": "plain"} | epochs | depth))
            pair.shop.run("wait", job)
            reports.append(pair.shop.report(job)["train"])
    return reports[0]["rows_per_second"], reports[1]["rows_per_second"], reports[1]["pipeline"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=120_000)
    rows = parser.parse_args().rows
    slow = {"round_trip": 0.05}
    with tempfile.TemporaryDirectory() as scratch, Kafka() as kafka, Redis() as redis:
        generated = (write_people(Path(scratch), rows, columns=10), "id", {"epochs": 5})
        runs = [
            ("generated", "embedded", generated, {}),
            ("generated", "embedded, 50 ms", generated, {"link": slow}),
            ("generated", "Kafka", generated, {"servers": (kafka, redis)}),
            ("generated", "Kafka, 50 ms", generated, {"servers": (kafka, redis), "link": slow}),
        ]
        if data := os.environ.get("NINEFOLD_TEST_DATA"):
            bank = ([Path(data, "bank", f"{name}.csv.gz") for name in ("bank", "agency")], "customer_id", {})
            runs.append(("bank", "embedded, 50 ms", bank, {"link": slow}))

        print("| Table | Path | Lock-step, rows/s | Pipelined, rows/s | Depth | Ratio |\n|---|---|---|---|---|---|")
        missed = False
        for number, (name, path, table, options) in enumerate(runs):
            lock_step, pipelined, depth = rates(Path(scratch, str(number)), *table, **options)
            print(f"| {name} | {path} | {lock_step:,.0f} | {pipelined:,.0f} | {depth} | {pipelined / lock_step:.1f} |")
            missed |= path == "embedded, 50 ms" and pipelined < TARGET * lock_step
    return f"Across 50 ms, the pipeline is less than {TARGET} times as fast as lock-step." if missed else 0


if __name__ == "__main__":
    sys.exit(main())
