"""A stream on a real embedded bus and store, and its feed between parties in one process."""

import asyncio
import contextlib
import dataclasses
import itertools

import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from ninefold.jobs.online.events.matching import Answerer
from ninefold.jobs.online.events.stream import StreamFeed
from ninefold.party.home import Home
from ninefold.party.party import host
from ninefold.party.streams import EventLog
from ninefold.spec.settings import Settings
from ninefold.tasks import stop
from ninefold.v1.stream_pb2 import TagCount
from tests.support.steps import Rehearsal

OPTIONS = {"id": "user", "label": "y", "time": "at", "event": "key"}
START = 1_700_000_000


def event(number, **more):
    values = {"key": f"e{number}", "user": f"p{number % 300}", "at": START + number}
    return values | {"price": number % 17 / 2, "page": f"page-{number % 5}", "y": number % 2} | more


@contextlib.asynccontextmanager
async def party_in(folder):
    home = Home(folder / "home")
    home.create(Settings(name="shop", listen="127.0.0.1:1"))
    async with host(home) as party:
        yield party


async def post(party, events):
    await EventLog(party, "api://", "api://").post([one if type(one) is bytes else orjson.dumps(one) for one in events])


class Streamed(Rehearsal):
    """Partners are given as their columns."""

    def __init__(self, folder, party, *partners, options=OPTIONS, stored_models=None, **online):
        folder.mkdir(parents=True, exist_ok=True)
        parties = {"shop": {"data": "api://", **options}}
        for name, columns in zip(("paper", "bank"), partners, strict=False):
            table = pa.table({key: values for key, values in columns.items() if key != "options"})
            pq.write_table(table, path := folder / f"{name}.parquet")
            parties[name] = {"data": str(path), "id": "id", **columns.get("options", {})}
        job = {"name": "offer", "parties": parties, "online": {"stream": True, **online}}
        super().__init__(folder, job, stored_models=stored_models)
        self.party = party

    def context(self, party, stage, line=0):
        step = super().context(party, stage, line)
        return dataclasses.replace(step, stream=EventLog(self.party, "api://", "api://")) if step.leads else step

    @contextlib.asynccontextmanager
    async def feed(self, saved=None):
        """Its partners do nothing but match. `opening` is set."""
        if not self.outcomes["shop"]:
            await self.run("match")
        lead, *partners = (self.context(party, self.terms.plan[1]) for party in self.terms.parties)

        async def announce():
            for partner in lead.partners:
                await lead.channel.send(partner, TagCount())

        async def answer(step, feeding):
            answerer = Answerer(step)
            try:
                while await step.channel.receive(step.lead, TagCount) is not None:
                    await answerer.answer()
            except Exception as error:
                self.refusal = error
                feeding.cancel()

        answering = [asyncio.create_task(answer(step, asyncio.current_task())) for step in partners]
        try:
            self.opening = await (feed := StreamFeed(lead, announce)).open(saved)
            yield feed
        finally:
            await stop(*answering)


async def drain(feed, size=256, messages=None):
    """Returns the batches until the feed has read so many messages, or all."""
    batches = []
    for _ in itertools.count():
        batch = await feed.next(size)
        batches += [batch] if len(batch.events) or len(batch.corrections) else []
        figures = feed.figures()
        if figures["messages"] >= (messages or 1) and (messages or not figures["lag_events"]):
            break
    return batches


def events_of(batches):
    return pa.concat_tables(batch.events for batch in batches)
