"""Every service, on a bus that delivers every record twice: once at once, and again after later ones."""

import asyncio
import contextlib
import importlib
from collections import defaultdict, deque

import orjson

from ninefold.party.party import host
from ninefold.tasks import stop
from tests.support.companies import SERVICES, Partnership, eventually

STEPS = {"train": {"epochs": 3}, "predict": {}}


def stammer(bus):
    publish, recent = bus.publish, defaultdict(deque)

    async def again(topic, value, **options):
        receipt = await publish(topic, value, **options)
        await publish(topic, value, **options)
        recent[topic].append((value, options))
        if len(recent[topic]) > 3:
            value, options = recent[topic].popleft()
            await publish(topic, value, **options)
        return receipt

    bus.publish = again


def test_handling_every_message_again_changes_nothing(tmp_path, tables):
    def outcome(pair):
        (job,) = [status["job"] for status in eventually(lambda: pair.shop.client.get("jobs"))]
        fingerprints = pair.fingerprints(job)
        eventually(lambda: not pair.shop.leftovers() and not pair.paper.leftovers())
        logs = [len(company.client.get("jobs", job, "logs")) for company in pair.both]
        return fingerprints, logs, [len(company.client.get("models")) for company in pair.both]

    async def run_stammering(pair):
        async with contextlib.AsyncExitStack() as stack:
            parties = [await stack.enter_async_context(host(company.home)) for company in pair.both]
            for party in parties:
                stammer(party.bus)
                for service in SERVICES:
                    run = importlib.import_module(f"ninefold_{service}.service").run
                    stack.push_async_callback(stop, asyncio.create_task(run(party, lambda: None)))
            await parties[0].bus.publish(parties[0].topics.submissions, orjson.dumps(pair.job(**STEPS)), key=b"once")
            return await asyncio.to_thread(outcome, pair)

    with Partnership(tmp_path / "fluent", tables) as pair:
        pair.shop.submit(pair.job(**STEPS))
        expected = outcome(pair)
    with Partnership(tmp_path / "stammering", tables, like=pair, start=False) as twins:
        assert asyncio.run(run_stammering(twins)) == expected
