"""Runs stage functions for all of a job's parties in one process, over a pipe in memory."""

import asyncio
from collections import defaultdict

from ninefold.spec.job import JobFile
from ninefold.spec.plan import stages
from ninefold.spec.table import Source, TableOptions
from ninefold.storage.folder import FolderStorage
from ninefold.work.channel import Channel, Peer
from ninefold.work.checkpoints import Checkpoints
from ninefold.work.folders import JobFolders
from ninefold.work.step import Step


class Wires:
    """Joins any number of parties, and keeps all that crossed as (sender, receiver, payload)."""

    def __init__(self):
        self.queues = defaultdict(asyncio.Queue)
        self.transcript = []

    def channel(self, party):
        return Channel(_End(self, party))

    async def carry(self, sender, receiver, payload):
        self.transcript.append((sender, receiver, payload))
        self.queues[sender, receiver].put_nowait(payload)


class _End:
    def __init__(self, wires, party):
        self.wires, self.party = wires, party

    async def send(self, peer, payload):
        await self.wires.carry(self.party, peer.party, payload)

    async def receive(self, peer):
        return await self.wires.queues[peer.party, self.party].get()


async def together(*coroutines):
    """Like gather, but the first failure stops the rest."""
    tasks = [asyncio.ensure_future(coroutine) for coroutine in coroutines]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


class Rehearsal:
    """A job whose `data` keys are paths. `outcomes[party][stage]` fills as its stages run."""

    def __init__(self, folder, job, *, stored_models=None, checkpoint_seconds=15):
        self.file = JobFile.parse(job, "the test's job")
        self.terms = self.file.terms()
        self.storage = {party: FolderStorage(folder / party) for party in self.terms.parties}
        self.outcomes = {party: {} for party in self.terms.parties}
        self.logs = {party: [] for party in self.terms.parties}
        self.stored_models = stored_models or {}
        self.checkpoint_seconds = checkpoint_seconds
        self.attempt = 0

    async def run(self, name, function, wires=None):
        """Runs one stage at every party, as a new attempt, and returns the outcomes by party."""
        self.attempt += 1
        self.wires = wires or Wires()
        stage = next(stage for stage in stages(self.terms) if stage.name == name)
        outcomes = await together(*(function(self._step(party, stage)) for party in self.terms.parties))
        for party, outcome in zip(self.terms.parties, outcomes, strict=True):
            self.outcomes[party][name] = outcome
        return dict(zip(self.terms.parties, outcomes, strict=True))

    def _step(self, party, stage):
        path = self.terms.data(party, to_score=stage.to_score)
        channel, folders = self.wires.channel(party), JobFolders("0" * 16, self.attempt)
        checkpoints = Checkpoints(
            self.storage[party],
            folders.checkpoints(stage.name),
            self.attempt,
            channel,
            lead=None if party == self.terms.lead else Peer(self.terms.lead),
            partners=[Peer(partner) for partner in self.terms.partners],
            interval=self.checkpoint_seconds,
        )
        return Step(
            party=party,
            terms=self.terms,
            stage=stage,
            source=Source(name=path, path=path, options=TableOptions(**self.file.parties[party].given())),
            earlier=dict(self.outcomes[party]),
            stored_model=self.stored_models.get(party),
            threads=1,
            channel=channel,
            storage=self.storage[party],
            folders=folders,
            checkpoints=checkpoints,
            progress=lambda share: None,
            log=self.logs[party].append,
        )
