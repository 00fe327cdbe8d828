"""The link against bare gRPC, both over mutual TLS with each end in its own process.

    python -m loadtests.link [merging] [relay] [loss] [memory]

`loss` needs root and nftables. It has no targets: its figures are only reported.
"""

import argparse
import contextlib
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

from loadtests.link_ends import ends
from loadtests.link_network import HOSTS, lacking, lossy_network
from tests.support.relay import Relay

PATH = {"round_trip": 0.05, "rate": 100e6}
SETTLE_SECONDS, BULK_SECONDS, IDLE_SECONDS, STALL_SECONDS = 4, 15, 3, 12
BULK_JOBS = {"a" * 16: 512 * 1024, "b" * 16: 64 * 1024}
"""Messages of different sizes, since shares are of bytes."""
MIB = 2**20


class Row(NamedTuple):
    what: str
    measured: str
    against: str = ""
    result: str = ""
    target: str = ""
    met: bool = True


@contextlib.contextmanager
def on_loopback(kind, **options):
    with tempfile.TemporaryDirectory() as folder, ends(kind, Path(folder), **options) as pair:
        yield pair


@contextlib.contextmanager
def on_relay(kind):
    with contextlib.ExitStack() as stack:
        yield stack.enter_context(on_loopback(kind, via=lambda far: stack.enter_context(Relay(far, **PATH)).address))


@contextlib.contextmanager
def on_lossy_network(kind):
    with (
        lossy_network(**PATH, loss=0.01) as prefixes,
        on_loopback(kind, listen=f"{HOSTS[1]}:7400", prefixes=prefixes) as pair,
    ):
        yield pair


def small_messages(sender, receiver, count):
    """Messages a second, and both ends' microseconds of CPU for each."""
    receiver.ask("take_small", count)
    began, sender_cpu = sender.call("send_small", count)
    (_, receiver_cpu), (ended, receiver_cpu_after) = receiver.answer()
    cpu = sender.call("moment")[1] - sender_cpu + receiver_cpu_after - receiver_cpu
    return count / (ended - began), 1e6 * cpu / count


def merging():
    with on_loopback("gateway") as gateways, on_loopback("bare") as bare:
        for _, receiver in (gateways, bare):
            receiver.call("expect_small")
        rounds = [(*small_messages(*gateways, 200_000), *small_messages(*bare, 20_000)) for _ in range(5)]
    rate, cpu, bare_rate, bare_cpu = map(statistics.median, zip(*rounds, strict=True))
    ratio = rate / bare_rate
    yield Row("200-byte messages a second", f"{rate:,.0f}", f"{bare_rate:,.0f}", f"{ratio:.1f}×", "≥ 10×", ratio >= 10)
    yield Row("CPU a message, both ends", f"{cpu:.1f} µs", f"{bare_cpu:.1f} µs", f"1/{bare_cpu / cpu:.1f}")


def bulk(sender, receiver, jobs, meanwhile):
    """Each job's Mbit/s while `meanwhile` runs, and what that returned."""
    for job, size in jobs.items():
        receiver.call("take_bulk", job)
        sender.call("send_bulk", job, size)
    time.sleep(SETTLE_SECONDS)
    began, before = receiver.call("carried")
    returned = meanwhile()
    ended, after = receiver.call("carried")
    return [8e-6 * (last - first) / (ended - began) for first, last in zip(before, after, strict=True)], returned


def sharing(name, path):
    with path("bare") as pair:
        (bare,), _ = bulk(*pair, {"only": 512 * 1024}, lambda: time.sleep(BULK_SECONDS))
    with path("gateway") as (sender, receiver):
        receiver.call("echo")
        idle = sender.call("ping", IDLE_SECONDS)
        rates, busy = bulk(sender, receiver, BULK_JOBS, lambda: sender.call("ping", BULK_SECONDS))
    share, apart = sum(rates) / bare, max(rates) / min(rates) - 1
    yield Row(f"{name}: bulk, Mbit/s", f"{sum(rates):.1f}", f"{bare:.1f}", f"{share:.0%}", "≥ 90%", share >= 0.9)
    both = " and ".join(f"{rate:.1f}" for rate in rates)
    yield Row(f"{name}: two bulk jobs, Mbit/s", both, "", f"{apart:.0%} apart", "≤ 20%", apart <= 0.2)
    for kind, alone, beside in zip(("control", "a third job"), idle, busy, strict=True):
        usual, slow = 1000 * statistics.median(alone), 1000 * statistics.quantiles(beside, n=100)[-1]
        figures = f"{slow:.0f} ms", f"{usual:.0f} ms idle", f"{slow / usual:.1f}×"
        yield Row(f"{name}: p99 round trip of {kind}", *figures, "< 3×", slow < 3 * usual)


def relay():
    yield from sharing("100 Mbit/s, 50 ms", on_relay)


def loss():
    if needs := lacking():
        yield Row("With 1% loss", f"not measured: it needs {needs}")
        return
    for row in sharing("With 1% loss", on_lossy_network):
        yield row._replace(target="", met=True)


def memory():
    """Two jobs send as fast as they are let. The stall outlasts the silence that ends a stream."""
    for stalled, stop in {"worker": None, "partner": signal.SIGSTOP, "partner, gone": signal.SIGKILL}.items():
        with on_loopback("gateway") as (sender, receiver):
            for job, size in BULK_JOBS.items():
                receiver.call("take_bulk" if stop else "stall", job)
                sender.call("send_bulk", job, size)
            time.sleep(1)
            if stop:
                receiver.process.send_signal(stop)
            watched = [psutil.Process(end.process.pid) for end in ([sender] if stop else [sender, receiver])]
            sizes = []
            for _ in range(STALL_SECONDS + 1):
                time.sleep(1)
                sizes.append(sum(process.memory_info().rss for process in watched) / MIB)
            sender.call("moment")  # a process that had died would be flat too
        growth = max(sizes) - sizes[0]
        figures = f"{max(sizes):.0f} MiB", f"{sizes[0]:.0f} MiB at first", f"+{growth:.1f} MiB"
        yield Row(f"Memory over {STALL_SECONDS} s, stalled {stalled}", *figures, "< 4 MiB", growth < 4)


def main():
    parts = {part.__name__: part for part in (merging, relay, loss, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help="Default: all of them.")
    chosen = parser.parse_args().parts or parts
    if unknown := set(chosen) - set(parts):
        parser.error(f"there is no part named {unknown.pop()}")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the namespaces are removed
    print("| | The link | Bare gRPC, or as named | Result | Target |\n|---|---|---|---|---|")
    missed = []
    for name in chosen:
        for row in parts[name]():
            print(f"| {' | '.join(row[:-1])}{'' if row.met else ', missed'} |", flush=True)
            missed += [] if row.met else [row.what]
    return f"Missed: {'; '.join(missed)}." if missed else 0


if __name__ == "__main__":
    sys.exit(main())
