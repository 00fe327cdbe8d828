"""Learning from a stream of generated events, with a partner.

    python -m loadtests.streaming [embedded] [kafka] [memory]

embedded, kafka  the time from an event to its effect on a served score, with a version every second
memory           the learner's memory and speed while every event brings a new person and a new category
"""

import argparse
import contextlib
import itertools
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from ninefold.errors import NinefoldError
from tests.support import clicks
from tests.support.companies import Partnership, eventually
from tests.support.servers import Kafka, Redis

PUBLISH_EVERY, PROBES, EVENTS_A_TICK, TICK = 1, 20, 10, 0.05
NEW_PEOPLE, REMEMBERED, MARKS = 300_000, 20_000, 6


@contextlib.contextmanager
def learning(folder, *, on_kafka, **online):
    """The lead, the job, and a function that sends events."""
    folder.mkdir()
    with contextlib.ExitStack() as stack:
        servers = (stack.enter_context(Kafka()), stack.enter_context(Redis())) if on_kafka else None
        pair = stack.enter_context(Partnership(folder, [clicks.write_readers(folder)] * 2, label=None, servers=servers))
        shop, topic = pair.shop, servers and stack.enter_context(clicks.KafkaTopic(servers[0]))
        shop.prepare("data", "add", "clicks", topic.path if topic else "api://", *clicks.OPTIONS)
        parties = {shop.name: {"data": "clicks"}, pair.paper.name: {"data": "people"}}

        def post(events):
            shop.client.call("POST", "data", "clicks", "events", body={"events": events})

        yield shop, shop.submit({"name": "clicks", "parties": parties, "online": online}), topic.send if topic else post


def labelled(count):
    """Each view with its label, so that none waits."""
    messages = clicks.messages(count)
    clicked = {one["view"] for one in messages if "clicked" in one}
    return [one | {"clicked": int(one["view"] in clicked)} for one in messages if "user" in one]


def latency(folder, *, on_kafka):
    """A probe is a few clicks on a new page. It has had its effect when that page scores unlike an unseen one."""
    events = iter(labelled(200_000))
    with learning(folder, on_kafka=on_kafka, publish_every=f"{PUBLISH_EVERY}s") as (shop, job, send):

        def lifted(page):
            rows = [{"id": "user-1", "price": 0, "page": one} for one in (page, "unseen")]
            with contextlib.suppress(NinefoldError):
                body = {"rows": rows, "deadline_ms": 4000}
                own, other = shop.client.call("POST", "models", "clicks", "predict", body=body)["rows"]
                return own["joint"] and other["joint"] and abs(own["score"] - other["score"]) > 1e-6

        def until_lifted(page):
            """Other events keep coming meanwhile."""
            began, ticks = time.perf_counter(), itertools.count(1)
            probe = {"user": "user-1", "at": clicks.START, "price": 0, "page": page, "clicked": 1}
            send([probe | {"view": f"{page}-{number}"} for number in range(4)])
            while not lifted(page):
                assert time.perf_counter() < began + 180, shop.log()
                send(list(itertools.islice(events, EVENTS_A_TICK)))
                time.sleep(max(began + next(ticks) * TICK - time.perf_counter(), 0))
            return time.perf_counter() - began

        send(list(itertools.islice(events, 10_000)))
        until_lifted("warm-up")
        seconds = []
        for number in range(PROBES):
            for _ in range(number * 7 % 20):  # so that probes fall anywhere between two versions
                send(list(itertools.islice(events, EVENTS_A_TICK)))
                time.sleep(TICK)
            seconds.append(until_lifted(f"probe-{number}"))
        report = shop.client.get("jobs", job, "report")
    seconds.sort()
    figures = f"median {median(seconds):.2f} s, from {seconds[0]:.2f} to {seconds[-1]:.2f} s, of {PROBES}"
    print(f"From an event to a served score, {'on Kafka' if on_kafka else 'embedded'}: {figures}")
    online, recoveries = report["online"], report["train"]["recoveries"]
    print(f"  {online['promoted']} of {online['published']} versions promoted, {recoveries} recoveries", flush=True)
    yield median(seconds) < 4 * PUBLISH_EVERY


def memory(folder):
    bounds = {"memory": REMEMBERED, "embeddings": REMEMBERED, "window": "1m", "publish_every": "10s"}
    with learning(folder, on_kafka=False, **bounds) as (shop, job, send):

        def online():
            return shop.client.get("jobs", job, "report").get("online", {})

        def new(number):
            """A page comes twice, which admits it."""
            at, page = clicks.START + number / 100, f"page-{number // 2}"
            person = {"view": f"v{number}", "user": f"user-{number}", "at": at, "clicked": int(number % 5 == 0)}
            return person | {"page": page, "price": number % 11}

        print("| People seen | Learner, MiB | Embeddings | Events a second |\n|---|---|---|---|")
        sizes = []
        for start, stop in itertools.pairwise(range(0, NEW_PEOPLE + 1, NEW_PEOPLE // MARKS)):
            began = time.perf_counter()
            for first in range(start, stop, 5000):
                send(list(map(new, range(first, first + 5000))))
            eventually(lambda stop=stop: online().get("events", 0) >= stop, shop.log, 600, every=0.05)
            rate = (stop - start) / (time.perf_counter() - began)
            (learner,) = [one for one in shop.workers() if "trainer" in one.cmdline()]
            sizes.append(learner.memory_info().rss / 2**20)
            print(f"| {stop:,} | {sizes[-1]:.0f} | {online()['embeddings']['held']:,} | {rate:,.0f} |", flush=True)
    yield sizes[-1] <= 1.1 * sizes[1]


def main():
    runs = {
        "embedded": lambda folder: latency(folder, on_kafka=False),
        "kafka": lambda folder: latency(folder, on_kafka=True),
        "memory": memory,
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="*", default=list(runs))
    with tempfile.TemporaryDirectory() as scratch:
        met = [one for name in parser.parse_args().runs for one in runs[name](Path(scratch, name))]
    return 0 if all(met) else "A target was missed."


if __name__ == "__main__":
    sys.exit(main())
