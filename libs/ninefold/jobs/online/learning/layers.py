"""The lead's side of the partners' layers, as it learns online under `encrypted`. `halves.LayerHalf` is the other.

The layers are fitted once, on the first matched events, or kept from a warm start. The lead then holds masked scores of
all of a partner's rows, and asks for the masks of each lot's matched events. So no event waits for any encryption.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor, nn

from ninefold.errors import ProtocolError
from ninefold.evaluation.sampling import Rows
from ninefold.jobs.online.learning.kernel import Array
from ninefold.jobs.online.learning.state import Noted, Ring, as_bytes, as_tensor
from ninefold.models.file import Model
from ninefold.nn.network import Design
from ninefold.nn.objectives import Objective, slopes_of
from ninefold.protection.encrypted import exchange, targets
from ninefold.protection.encrypted.exchange import LeadSide
from ninefold.protection.encrypted.scores import MaskedScores, Scores
from ninefold.stage.context import StageContext
from ninefold.tables.snapshot import FEATURE, ROW_INDEX
from ninefold.tasks import together
from ninefold.v1.online_pb2 import Order

MOST_ROWS_ASKED = 1 << 16
_RECALLED_ROWS = 1 << 16


class FirstEvents(nn.Module):
    """The matched events that wait for the fit, with the outputs that the lead's own model gave them."""

    def __init__(self) -> None:
        super().__init__()
        self._tables: list[pa.Table] = []

    def __len__(self) -> int:
        return sum(map(len, self._tables))

    def add(self, events: pa.Table, outputs: Array) -> None:
        kept = [name for name in events.column_names if name.startswith((FEATURE, ROW_INDEX))]
        kept += [name for name in ("names", "labels", "weights") if name in events.column_names]
        said = pa.FixedSizeListArray.from_arrays(outputs.ravel(), outputs.shape[1])
        self._tables.append(events.select(kept).append_column("outputs", said))

    def correct(self, corrections: pa.Table) -> None:
        """Gives these events their later labels."""
        events = self.table()
        at = pc.index_in(events["names"], corrections["names"].combine_chunks()[::-1])
        labels = pc.coalesce(corrections["labels"][::-1].take(at), events["labels"])
        self._tables = [events.set_column(events.column_names.index("labels"), "labels", labels)]

    def table(self) -> pa.Table:
        return pa.concat_tables(self._tables, promote_options="permissive")

    def clear(self) -> None:
        self._tables = []

    def get_extra_state(self) -> Tensor:
        if not self._tables:
            return as_tensor(b"")
        events, sink = self.table(), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, events.schema) as writer:
            writer.write_table(events)
        return as_tensor(sink.getvalue().to_pybytes())

    def set_extra_state(self, state: Tensor) -> None:
        self._tables = [pa.ipc.open_stream(as_bytes(state)).read_all()] if len(state) else []


def mark_of(context: StageContext) -> str:
    """A job that has lost its checkpoints starts again, and fits other layers. So the attempt in which it began is part
    of each half's origin, and scores are never opened with the masks of another fit."""
    return f"-{context.folders.attempt}"


class Layers(Noted):
    """Its state is the lead's shares, the first events, and the latest scores."""

    noted = ("mark",)

    def __init__(self, context: StageContext, design: Design, kept: Model | None) -> None:
        super().__init__()
        self._context, self._design, self._kept = context, design, kept
        self._sides: list[LeadSide] = []
        self._tables: dict[str, MaskedScores] = {}
        self.first, self.mark = FirstEvents(), mark_of(context)
        self._latest = Ring(_RECALLED_ROWS, 1 + len(context.partners) * design.cut_width, torch.float64)
        for number, partner in enumerate(context.terms.partners):
            none = torch.zeros(0, dtype=torch.int64)
            self.register_buffer(f"shares{number}", kept.shares[partner].clone() if kept else none)

    @property
    def shares(self) -> dict[str, Tensor]:
        """The lead's shares by partner. There are none before the fit."""
        return {
            name: own
            for name, own in zip(self._context.terms.partners, self.buffers(recurse=False), strict=True)
            if own.numel()
        }

    @property
    def widths(self) -> dict[str, int]:
        return {partner: table.width for partner, table in self._tables.items()}

    @property
    def paths(self) -> dict[str, list[str]]:
        return {partner: table.paths for partner, table in self._tables.items()}

    async def fit(self, objective: Objective, labels: Array, weights: Array) -> None:
        """Fits the layers on the first events, whose labels and relative weights these are."""
        events, known = self.first.table(), ~np.isnan(labels) & (weights > 0)
        outputs = torch.from_numpy(
            events["outputs"].combine_chunks().flatten().to_numpy().reshape(len(events), -1)[known]
        )
        slopes = slopes_of(lambda said: objective.losses(said, torch.from_numpy(labels[known])), outputs)
        slopes *= torch.from_numpy(weights[known])[:, None, None]
        wanted = np.zeros((len(events), self._design.cut_width), np.float32)
        wanted[known] = targets.reduction(slopes, self._design.cut_width)(slopes)
        for partner in self._context.partners:
            await self._context.channel.send(partner, Order(fit=_packed(events[ROW_INDEX + partner.party].to_numpy())))
        await self._open()
        fitted = await exchange.fit_layers(self._sides, wanted, int(known.sum()))
        for shares, own in zip(self.buffers(recurse=False), fitted.values(), strict=True):
            shares.data = own

    async def collect(self) -> None:
        """Receives the masked scores that the lead has not stored yet. It is called once in an attempt."""
        for partner in self._context.partners:
            await self._context.channel.send(partner, Order(score=True))
        await self._open()
        for side, shares in zip(self._sides, self.buffers(recurse=False), strict=True):
            if side.shares.shape != shares.shape:
                raise ProtocolError(f"{side.partner.party}'s layer has another shape than when it was fitted.")
            side.shares = shares.numpy()
        paths = await together(*(side.collect() for side in self._sides))
        self._tables = {side.partner.party: side.table(own) for side, own in zip(self._sides, paths, strict=True)}

    async def scores(self, row_indices: list[Rows]) -> dict[str, Scores]:
        """Returns each partner's scores at these row indices. A person whom a partner has forgotten has none."""
        parts: dict[str, list[Scores]] = {partner: [] for partner in self._tables}
        for first in range(0, len(row_indices[0]), MOST_ROWS_ASKED):
            asked = dict(
                zip(self._context.partners, (own[first:][:MOST_ROWS_ASKED] for own in row_indices), strict=True)
            )
            for partner, own in asked.items():
                await self._context.channel.send(partner, Order(rows=_packed(own)))
            for partner, own in asked.items():
                table = self._tables[partner.party]
                masks, withheld = await exchange.receive_masks(self._context.channel, partner, len(own), table.width)
                if len(withheld) != len(own) or own.max() >= len(table):
                    raise ProtocolError(f"{partner.party} answered for other rows than it has scored.")
                parts[partner.party].append(scores := table.open(own, masks))
                scores[withheld] = np.nan
        found = {partner: np.vstack(own) for partner, own in parts.items()}
        spare = np.zeros(
            (len(row_indices[0]), self._latest.held.shape[1] - 1 - sum(one.shape[1] for one in found.values()))
        )
        self._latest.add(row_indices[0][:, None], *found.values(), spare)
        return found

    def recalled(self, row_indices: list[Rows]) -> dict[str, Scores]:
        """Returns the scores of those rows that were among the latest, since no partner is asked about a late label."""
        latest, widths = self._latest.latest(), list(self.widths.values())
        latest = np.vstack([latest[latest[:, 0].argsort(kind="stable")], np.full(latest.shape[1], np.nan)])
        at = latest[:-1, 0].searchsorted(row_indices[0], "right") - 1
        scores = latest[np.where(latest[at, 0] == row_indices[0], at, -1), 1:].astype(np.float32)
        return dict(zip(self._tables, np.hsplit(scores, np.cumsum(widths)), strict=False))

    async def _open(self) -> None:
        """Opens the exchange with each partner, unless this attempt has done so."""
        if not self._sides:
            self._sides = await LeadSide.open_all(self._context)
            for side in self._sides:
                await side.hear(self._design, None, self._kept)


def _packed(row_indices: Rows) -> bytes:
    return row_indices.astype("<i8").tobytes()
