"""What watching costs.

    python -m loadtests.observing [tracing] [list]

tracing  the speed of `plain` training with the SDK off, with spans exported, and with a collector that never answers
list     the job list's answer time, at 10 jobs and at 10,000
"""

import argparse
import contextlib
import os
import signal
import socket
import sys
import tempfile
import time
from pathlib import Path
from statistics import median
from unittest import mock

from loadtests.criteo import write_criteo
from loadtests.training import TRAIN
from tests.support.collector import Collector, variables
from tests.support.companies import Partnership
from tests.support.many_jobs import copy_job
from tests.support.people import write_people
from tests.support.requests import call

ROWS, ROUNDS = 250_000, 5


def tracing(folder):
    """The three take turns, since the machine's own speed drifts by more than is looked for."""
    tables, rates, ends = write_criteo(folder / "tables", ROWS), {}, {}
    with Collector() as collector, socket.create_server(("127.0.0.1", 0)) as silent, contextlib.ExitStack() as stack:
        ways = {
            "Off": {"OTEL_SDK_DISABLED": "true"},
            "Exported": collector.variables("http/protobuf"),
            "To a dead collector": variables(silent.getsockname()[1], "http/protobuf"),
        }
        pairs = {}
        for number, (name, environment) in enumerate(ways.items()):
            with mock.patch.dict(os.environ, environment):
                pairs[name] = stack.enter_context(Partnership(folder / str(number), tables))
        for name, pair in [*pairs.items()] * ROUNDS:
            job = pair.shop.submit(pair.job(train=TRAIN))
            while pair.shop.client.get("jobs", job)["state"] != "succeeded":
                time.sleep(1)
            rates.setdefault(name, []).append(pair.shop.report(job)["train"]["rows_per_second"])
        for name, pair in pairs.items():
            began = time.perf_counter()
            pair.shop.stop(how=signal.SIGTERM)
            ends[name] = time.perf_counter() - began
    print("| Tracing | Rows a second | Of off | Its rounds | Shutdown, s |\n|---|---|---|---|---|")
    for name, own in rates.items():
        shares = [rate / off for rate, off in zip(own, rates["Off"], strict=True)]
        spread = f"{min(shares):.2f} to {max(shares):.2f}"
        print(f"| {name} | {median(own):,.0f} | {median(shares):.3f} | {spread} | {ends[name]:.2f} |")
        yield median(shares) >= 0.97 and ends[name] <= ends["Off"] + 0.5


def listing(folder):
    routes = "/console/pages/jobs", "/console/pages/jobs?search=offer&page=100", "/v1/jobs", "/metrics"
    with Partnership(folder / "pair", write_people(folder)) as pair:
        pair.shop.report(job := pair.shop.submit(pair.job(train={}, predict={})))
        print(f"| Jobs | {' | '.join(routes)} |\n{'|---' * (len(routes) + 1)}|")
        for count in 10, 10_000:
            pair.shop.stored(lambda party, count=count: copy_job(party, job, count - 1))
            seconds = [median(_timed(pair.shop, route) for _ in range(9)) for route in routes]
            print(f"| {count:,} | {' | '.join(f'{1000 * one:.0f} ms' for one in seconds)} |")
        yield max(seconds) < 0.3


def _timed(company, route):
    began = time.perf_counter()
    assert call(company, route)[0] == 200
    return time.perf_counter() - began


def main():
    runs = {"tracing": tracing, "list": listing}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="*", default=list(runs))
    with tempfile.TemporaryDirectory() as scratch:
        met = [one for name in parser.parse_args().runs for one in runs[name](Path(scratch, name))]
    return 0 if all(met) else "A target was missed."


if __name__ == "__main__":
    sys.exit(main())
