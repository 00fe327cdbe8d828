"""All that a partner holds while it learns online: a bottom of a split network, or under `encrypted` a layer."""

import tempfile
import time
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import pyarrow as pa
import safetensors.torch
import torch
from numpy.typing import NDArray
from torch import Tensor

from ninefold.errors import InputError, ProtocolError
from ninefold.evaluation.sampling import Rows
from ninefold.jobs.online.events.forgotten import ForgottenRows
from ninefold.jobs.online.events.matching import ByPerson
from ninefold.jobs.online.learning import state
from ninefold.jobs.online.learning.asks import Asks
from ninefold.jobs.online.learning.endpoints import OnlinePartnerEndpoint
from ninefold.jobs.online.learning.layers import MOST_ROWS_ASKED, mark_of
from ninefold.jobs.online.learning.ledger import LearnedRows
from ninefold.jobs.online.learning.metering import EventMeter
from ninefold.jobs.online.learning.plan import Plan
from ninefold.jobs.online.section import MOST_FIRST_EVENTS, Online
from ninefold.models import baseline
from ninefold.models.file import JOINT, Model
from ninefold.nn import encoded_rows
from ninefold.nn.devices import storable
from ninefold.nn.encoder import Encoder, Records
from ninefold.nn.network import Design, first_key
from ninefold.nn.objectives import Objective
from ninefold.nn.process_group import ALONE
from ninefold.protection.audit import exposure
from ninefold.protection.encrypted import exchange
from ninefold.protection.encrypted.exchange import PartnerSide
from ninefold.protection.encrypted.folds import people_in, person_columns
from ninefold.protection.encrypted.model import with_layers
from ninefold.report.train_section import TrainSection
from ninefold.stage.charges import FitCharge
from ninefold.stage.context import StageContext
from ninefold.stage.versions import Published
from ninefold.tables.directory import Directory, mapped
from ninefold.tables.snapshot import FEATURE, TRAIN, SnapshotFile
from ninefold.v1.online_pb2 import OnlinePlan, Order, VersionsInUse, VersionStored

_REPORT_EVERY, _AUDIT_EVERY = 1.0, 600.0


class Half(state.Noted, ABC):
    """A checkpoint is its `state_dict`."""

    noted: tuple[str, ...] = ("rows", "seconds", "checkpoints", "published", "version", "weights_sha256")
    _encoder: Encoder
    _masks: str | None = None

    def __init__(self, context: StageContext, settings: Online, snapshot: SnapshotFile, plan: OnlinePlan) -> None:
        super().__init__()
        self._context, self._kinds, self.plan = context, context.earlier["match"].features, Plan.accept(plan, settings)
        if not (self._kinds and snapshot.rows):
            raise InputError(
                f"{context.source.name} has no {'row' if self._kinds else 'column'} to learn from. Check its options.",
                public="its data set has nothing to learn from",
            )
        self._snapshot, self._ordered = snapshot, ByPerson(snapshot) if settings.stream else snapshot
        self._design = Design(settings.as_training(), plan.outputs, context.modules.get(context.source.name))
        self._forgotten, self.listed = ForgottenRows(context, snapshot), LearnedRows(context, snapshot)
        self.rows = self.checkpoints = self.published = self.version = 0
        self.seconds, self.weights_sha256 = 0.0, ""
        self._clocked_at: float | None = None
        self._reported_at = self._audited_at = -float("inf")
        self._exposure: dict[str, float] = {}
        self.meter = EventMeter(context)
        with context.observer.span("encode"):
            self._begin(Model.to_start_from(context, self._design))

    @property
    def idle(self) -> bool:
        return True

    @abstractmethod
    async def follow(self, order: Order) -> bool:
        """Carries out an order to learn, and tells whether it was one that the protocol has at this point."""

    async def publish(self, number: int) -> None:
        context = self._context
        _, folders = await context.versions.begin(number)
        self._fill(model := Model.begin(context, self._design, Objective(), version=number))
        half = model.save(context.storage, folders.model("model.safetensors"), self._kinds, metrics={})
        half.rows = context.earlier["match"].served("training", context.source.name, masks=self._masks)
        self.listed.record(folders, half)
        baseline.record(context, folders, half, {})
        await context.versions.publish(number, half, passed=False)
        await context.channel.send(context.lead, VersionStored(version=number))
        decided = await context.channel.receive(context.lead, VersionsInUse)
        await context.versions.follow(Published(decided.in_use, list(decided.kept)))
        self.published, self.version, self.weights_sha256 = self.published + 1, number, half.weights_sha256
        context.log(f"Stored version {number}, after {self.rows:,} events.")
        if not (self.plan.settings.stream and self._exposure) or time.monotonic() >= self._audited_at + _AUDIT_EVERY:
            self._exposure, self._audited_at = self._audit(), time.monotonic()
        self.report()

    def report(self) -> dict[str, dict[str, Any]]:
        self._reported_at = time.monotonic()
        train = self.plan.report(self.rows, self.seconds)
        self._add_disclosure(train)
        if self.version:
            train.recoverable, train.weights_sha256 = self._exposure, self.weights_sha256
        sections = {"train": train.stored(), "online": {"published": self.published}}
        if self.version:
            sections["model"] = {"name": self._context.terms.name, "version": self.version}
        if not self.plan.settings.stream:
            self._context.progress(min(self.rows / self._snapshot.rows, 1))
        self._context.observer.report(sections)
        return sections

    @abstractmethod
    def _begin(self, earlier: Model | None) -> None: ...

    @abstractmethod
    def _fill(self, model: Model) -> None: ...

    @abstractmethod
    def _audit(self) -> dict[str, float]: ...

    @abstractmethod
    def _add_disclosure(self, train: TrainSection) -> None:
        """States how many numbers the lead has received."""

    def _fit_encoder(self, *, attends: bool) -> Encoder:
        roles = np.full(self._snapshot.rows, TRAIN, np.int8)
        return encoded_rows.fit_encoder(self._ordered, self._kinds, roles, attends=attends)

    def _row_indices(self, asked: bytes, most: int) -> Rows:
        row_indices = np.frombuffer(asked, "<i8", len(asked) // 8)
        if len(asked) % 8 or not 0 < len(row_indices) <= most:
            raise ProtocolError(f"{self._context.lead.party} asked for a batch of a size that its plan does not have.")
        if row_indices.min() < 0 or row_indices.max() >= self._snapshot.rows:
            raise ProtocolError(f"{self._context.lead.party} asked for a row that is not among the matched ones.")
        self._clocked_at = self._clocked_at or time.monotonic()
        return row_indices

    def _blank(self) -> Records:
        """Returns the record that stands in for a forgotten person's row."""
        empty = self._snapshot.schema.empty_table().take(pa.nulls(1, "int8"))
        return self._encoder.encode(lambda name: empty[FEATURE + name], 1)

    def _answered(self, row_indices: Rows, gone: NDArray[np.bool_]) -> None:
        self.listed.mark(row_indices[~gone])
        now = time.monotonic()
        self.rows, self.seconds = self.rows + len(row_indices), self.seconds + now - (self._clocked_at or now)
        self._clocked_at = now
        if now >= self._reported_at + _REPORT_EVERY:
            self.report()


class SplitHalf(Half):
    end: OnlinePartnerEndpoint
    """The cut-layer endpoint. Checkpoints store its state under this name."""
    _charged_passes = 0

    @property
    def idle(self) -> bool:
        return not self.end.awaited

    async def follow(self, order: Order) -> bool:
        what = order.WhichOneof("what")
        if what == "rows" and len(self.end.awaited) <= self.plan.depth:
            await self._offer(self._row_indices(order.rows, self.plan.batch_size))
        elif what == "gradients" and not self.idle:
            self.end.learn(order.gradients)
        else:
            return False
        return True

    def _begin(self, earlier: Model | None) -> None:
        encoder = self._fit_encoder(attends=self.plan.settings.model == "din")
        self._encoder = earlier.encoders[JOINT].grown(encoder) if earlier else encoder
        self._records, self._nobody = _encoded(self._snapshot, self._encoder), self._blank()
        key = first_key(self._context.secret, exposure.sample_of(self._ordered, self._encoder, self._snapshot.rows))
        self.end, self.asks = OnlinePartnerEndpoint(self._context, self.plan, self._design), Asks()
        self.end.begin(self._encoder, key, earlier)
        self._sampled = np.arange(0, len(self._records), -(-len(self._records) // exposure.SAMPLE_ROWS))
        self.sent = exposure.Sent(self._sampled, self._design.cut_width)

    async def _offer(self, row_indices: Rows) -> None:
        records, gone = encoded_rows.take(self._records, row_indices), self._forgotten.among(row_indices)
        records[gone] = self._nobody
        self.asks.add(row_indices)
        await self._charge(row_indices)
        self.sent.watch(row_indices, await self.end.offer(records))
        self._context.observer.stepped(self.end.answered + len(self.end.awaited), pipelined=self.plan.depth > 0)
        self._answered(row_indices, gone)

    async def _charge(self, row_indices: Rows) -> None:
        context = self._context
        await self.meter.add(len(row_indices))
        if (passes := int(self.asks.counts.numpy()[row_indices].max())) > self._charged_passes:
            await context.budgets.spend(context.lead, FitCharge(context.folders.job, passes * self._design.cut_width))
            self._charged_passes = passes

    def _fill(self, model: Model) -> None:
        model.add(JOINT, self._encoder, self.end.weights())

    def _audit(self) -> dict[str, float]:
        sample = encoded_rows.take(self._records, self._sampled)
        return self.sent.recoverable(self._encoder, sample, self.end.cut(sample), ALONE)

    def _add_disclosure(self, train: TrainSection) -> None:
        train.scores_per_person = self.asks.most * self._design.cut_width


class LayerHalf(Half):
    """The counterpart of `layers.Layers`."""

    noted = (*Half.noted, "mark")
    saved_layer: Tensor
    """The layer's state as safetensors. It is empty before the fit."""

    async def follow(self, order: Order) -> bool:
        what = order.WhichOneof("what")
        if what == "fit" and self._kept:
            cause = "the lead's last version is from before the layers were fitted, and this party's is not"
            raise InputError(f"Cannot start warm: {cause}. Remove `warm_start`.", public=cause)
        if what == "fit" and not self._has_layer():
            await self._fit(self._row_indices(order.fit, MOST_FIRST_EVENTS + MOST_ROWS_ASKED))
        elif what == "score" and self._has_layer() and not self._masks:
            await self._score()
        elif what == "rows" and self._side and self._masks:
            row_indices = self._row_indices(order.rows, MOST_ROWS_ASKED)
            await self.meter.add(len(row_indices))
            masks, gone = self._side.masks(self._masks)(row_indices), self._forgotten.among(row_indices)
            await exchange.send_masks(self._context.channel, self._context.lead, masks, withheld=gone)
            self._answered(row_indices, gone)
        else:
            return False
        return True

    def _begin(self, earlier: Model | None) -> None:
        self._kept = with_layers(earlier)
        self._encoder = self._kept.encoders[JOINT] if self._kept else self._fit_encoder(attends=False)
        self._side: PartnerSide | None = None
        self.mark = mark_of(self._context)
        self.register_buffer("saved_layer", state.as_tensor(b""))

    def _has_layer(self) -> bool:
        return bool(self._kept or len(self.saved_layer))

    async def _fit(self, row_indices: Rows) -> None:
        side = self._side = await PartnerSide.open(self._context)
        rows = Directory(
            self._snapshot, [*person_columns(self._snapshot), *(FEATURE + name for name in self._kinds)]
        ).take(row_indices)
        records = self._encoder.encode(lambda name: rows[FEATURE + name], len(row_indices))
        records[self._forgotten.among(row_indices)] = self._blank()
        records["row"] = people_in(self._snapshot, rows)
        await side.fit(self._encoder, self._design, [records], self._snapshot, self._snapshot.rows)
        self.saved_layer.data = state.as_tensor(safetensors.torch.save(storable(side.state())))

    async def _score(self) -> None:
        if (side := self._side) is None:
            side = self._side = await PartnerSide.open(self._context)
            if self._kept:
                side.keep(self._kept)
            else:
                side.restore(self._encoder, self._design, safetensors.torch.load(state.as_bytes(self.saved_layer)))
            await side.announce(self._snapshot, self._snapshot.rows)
        await side.charge_fit()
        with self._context.observer.span("send the scores"):
            self._masks = await side.provide(self._snapshot, self._snapshot.rows)

    def _fill(self, model: Model) -> None:
        model.origin += self.mark
        model.add(JOINT, self._encoder, self._side.weights if self._side else {})
        model.shares = {self._context.party: torch.from_numpy(self._side.shares)} if self._side else {}

    def _audit(self) -> dict[str, float]:
        if self._side is None:
            return {}
        sample = exposure.sample_of(self._ordered, self._encoder, self._snapshot.rows)
        return exposure.by_chosen_labels(self._encoder, sample, self._side.width)

    def _add_disclosure(self, train: TrainSection) -> None:
        train.cut_width = self._side.width if self._side else None
        train.scores_per_person = train.cut_width or 0


def _encoded(snapshot: SnapshotFile, encoder: Encoder) -> Records:
    """Encodes all rows into nameless scratch, which the kernel pages in as it is read."""
    with tempfile.TemporaryFile() as file:
        size = max(encoded_rows.SHARD_BYTES // encoder.record.itemsize, 1)
        for records in encoded_rows.encode(snapshot, encoder, 0, snapshot.rows, size):
            file.write(records.view(np.uint8).data)
        return np.frombuffer(mapped(file), encoder.record)
