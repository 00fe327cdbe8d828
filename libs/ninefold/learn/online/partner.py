"""A partner's side of online learning: it follows the lead's orders, and believes none of them.

A partner learns which of its people have events, how many and in what order, the gradient of each event's activations,
and which versions are in use. Under `plain` those gradients give the labels away, and it is also asked again for each
event whose label came late. It sends activations. Under `encrypted` it sees neither gradients nor activations.
"""

import tempfile
import time
from collections.abc import Awaitable, Callable
from typing import Any

import numpy as np
import pyarrow as pa

from ninefold.errors import InputError, ProtocolError
from ninefold.events.forgotten import ForgottenRows
from ninefold.events.matching import ByPerson
from ninefold.learn import streams
from ninefold.learn.encoder import Encoder, Records
from ninefold.learn.model import JOINT, Model
from ninefold.learn.network import Design
from ninefold.learn.objectives import Objective
from ninefold.learn.online import state
from ninefold.learn.online.ends import PartnerEnd
from ninefold.learn.online.ledger import Listed
from ninefold.learn.online.plan import Plan
from ninefold.learn.protection.exposure import recoverable
from ninefold.spec.job import Online
from ninefold.tables.directory import mapped
from ninefold.tables.snapshot import FEATURE, TRAIN, SnapshotFile
from ninefold.v1.online_pb2 import OnlinePlan, Order, VersionsInUse, VersionStored
from ninefold.work.extras import require_extras
from ninefold.work.outcome import Outcome
from ninefold.work.step import Step
from ninefold.work.versions import Published

_SAMPLE_ROWS = 2048
_REPORT_EVERY, _AUDIT_EVERY = 1.0, 600.0


async def learn(
    step: Step, settings: Online, snapshot: SnapshotFile, match: Callable[[], Awaitable[None]] | None = None
) -> Outcome:
    """`snapshot` is that of the stage `match`. For a stream, `match` answers one `lead.ask_to_match`."""
    stored, half = await step.checkpoints.restore(), None
    while True:
        order = await step.channel.receive(step.lead, Order)
        what, idle = order.WhichOneof("what"), not (half and half.end.awaited)
        if what == "match" and match and idle:
            await match()
        elif what == "plan" and not half:
            half = Half(step, settings, snapshot, order.plan)
            if stored:
                state.Saved(stored).load(half)
            stored = None
            await half.end.open()
        elif what == "rows" and half and len(half.end.awaited) <= half.plan.depth:
            await half.offer(order.rows)
        elif what == "gradients" and half and not idle:
            half.end.learn(order.gradients)
        elif what == "checkpoint" and half and idle and order.checkpoint == half.checkpoints + 1:
            half.checkpoints += 1
            await step.checkpoints.save(half.checkpoints, state.dump(half))
        elif what == "publish" and half and idle and half.version < order.publish < 2**53:
            await half.publish(order.publish)
        elif what == "end" and half and idle and not settings.stream:
            return Outcome(report=half.report(), warnings=half.warnings)
        else:
            raise ProtocolError(f"{step.lead.party} sent an order that the protocol does not have at this point.")


class Half(state.Noted):
    """All that a partner holds. A checkpoint is its `state_dict`."""

    noted = ("rows", "seconds", "checkpoints", "published", "version", "weights_sha256")

    def __init__(self, step: Step, settings: Online, snapshot: SnapshotFile, plan: OnlinePlan) -> None:
        super().__init__()
        self._step, self._kinds, self.plan = step, step.earlier["match"].features, Plan.accept(plan, settings)
        if not (self._kinds and snapshot.rows):
            raise InputError(
                f"{step.source.name} has no {'row' if self._kinds else 'column'} to learn from. Check its options.",
                public="its data set has nothing to learn from",
            )
        module, kind, self.warnings = step.modules.get(step.source.name), PartnerEnd, []
        if settings.protection == "encrypted":
            require_extras(settings.as_train())
            from ninefold.learn.online.encrypted_ends import EncryptedPartner

            self.warnings = [f'Under "encrypted" a partner has no layers, so {module} was not used.'] * bool(module)
            module, kind = None, EncryptedPartner
        self._design = Design(settings.as_train(), plan.outputs, module)
        earlier = Model.to_start_from(step, self._design, classes=[])
        with step.observer.span("encode"):
            roles = np.full(snapshot.rows, TRAIN, np.int8)
            ordered = ByPerson(snapshot) if settings.stream else snapshot
            encoder = streams.fit_encoder(ordered, self._kinds, roles, attends=settings.model == "din")
            self._encoder = earlier.encoders[JOINT].grown(encoder) if earlier else encoder
            self._records = _encoded(snapshot, self._encoder)
        self._forgotten, empty = ForgottenRows(step, snapshot), snapshot.schema.empty_table().take(pa.nulls(1, "int8"))
        self._blank = self._encoder.encode(lambda name: empty[FEATURE + name], 1)
        self.end, self.listed = kind(step, self.plan, self._design), Listed(step, snapshot)
        self.end.begin(self._encoder, self._records, earlier)

        self.rows = self.checkpoints = self.published = self.version = 0
        self.seconds, self.weights_sha256 = 0.0, ""
        self._clocked_at: float | None = None
        self._reported_at = self._audited_at = -float("inf")
        self._exposure: dict[str, float] = {}

    async def offer(self, asked: bytes) -> None:
        places = np.frombuffer(asked, "<i8", len(asked) // 8)
        if len(asked) % 8 or not 0 < len(places) <= self.plan.batch_size:
            raise ProtocolError(f"{self._step.lead.party} asked for a batch of a size that its plan does not have.")
        if places.min() < 0 or places.max() >= len(self._records):
            raise ProtocolError(f"{self._step.lead.party} asked for a row that is not among the matched ones.")
        self._clocked_at = self._clocked_at or time.monotonic()
        records, gone = streams.take(self._records, places), self._forgotten.among(places)
        records[gone] = self._blank
        await self.end.offer(records)
        self.listed.mark(places[~gone])
        self._step.observer.stepped(self.end.answered + len(self.end.awaited), pipelined=self.plan.depth > 0)
        now = time.monotonic()
        self.rows, self.seconds, self._clocked_at = self.rows + len(places), self.seconds + now - self._clocked_at, now
        if now >= self._reported_at + _REPORT_EVERY:
            self.report()

    async def publish(self, number: int) -> None:
        step = self._step
        _, folders = await step.versions.begin(number)
        model = Model.begin(step, self._design, Objective(), version=number)
        model.add(JOINT, self._encoder, self.end.weights())
        half = model.save(step.storage, folders.model("model.safetensors"), self._kinds, metrics={})
        half.rows = step.earlier["match"].served("training", step.source.name)
        self.listed.record(folders, half)
        await step.versions.publish(number, half, passed=False)
        await step.channel.send(step.lead, VersionStored(version=number))
        decided = await step.channel.receive(step.lead, VersionsInUse)
        await step.versions.follow(Published(decided.in_use, list(decided.kept)))
        self.published, self.version, self.weights_sha256 = self.published + 1, number, half.weights_sha256
        step.log(f"Stored version {number}, after {self.rows:,} events.")
        if not self.plan.settings.stream or time.monotonic() >= self._audited_at + _AUDIT_EVERY:
            sample = self._records[:: -(-len(self._records) // _SAMPLE_ROWS)].copy()
            self._exposure, self._audited_at = (
                recoverable(self._encoder, sample, self.end.cut(sample)),
                time.monotonic(),
            )
        self.report()

    def report(self) -> dict[str, dict[str, Any]]:
        self._reported_at = time.monotonic()
        sections = {"train": self.plan.figures(self.rows, self.seconds), "online": {"published": self.published}}
        if self.version:
            sections["train"] |= {"recoverable": self._exposure, "weights_sha256": self.weights_sha256}
            sections["model"] = {"name": self._step.terms.name, "version": self.version}
        if not self.plan.settings.stream:
            self._step.progress(min(self.rows / len(self._records), 1))
        self._step.observer.report(sections, self.warnings)
        return sections


def _encoded(snapshot: SnapshotFile, encoder: Encoder) -> Records:
    """In nameless scratch, which the kernel pages in as it is read."""
    with tempfile.TemporaryFile() as file:
        size = max(streams.SHARD_BYTES // encoder.record.itemsize, 1)
        for records in streams.encode(snapshot, encoder, 0, snapshot.rows, size):
            file.write(records.view(np.uint8).data)
        return np.frombuffer(mapped(file), encoder.record)
