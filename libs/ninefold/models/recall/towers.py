"""The network's two towers, and how they learn."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from ninefold.evaluation.sampling import Rows
from ninefold.evaluation.splits import LabelTally
from ninefold.models.recall.interactions import HISTORY, NO_ITEM, Interactions, ItemAttributes
from ninefold.models.recall.retrieval import ItemIndex
from ninefold.nn.embeddings import LookUp, new_table, set_rows, whole
from ninefold.nn.encoded_rows import Encoded, take
from ninefold.nn.encoder import Encoder, Records
from ninefold.nn.fitting import Assess, LeadFit
from ninefold.nn.network import Bottom, Design, LeadNetwork, NetworkInputs, generator_for
from ninefold.nn.objectives import Objective
from ninefold.nn.optimisers import EMBEDDING_RATE_FACTOR, Adam, BottomOptimiser, RowAdagrad
from ninefold.nn.schedule import Schedule
from ninefold.nn.wire import Diverged
from ninefold.tables.snapshot import TRAIN

_FIRST_SPREAD = 0.01
_LATEST_COUNTS, _LATEST_ITEMS = 4, 4
"""How much more the latest item counts at first, and over how many items that fades."""
_ITEMS_AT_ONCE = 4096


class Past(NamedTuple):
    """Some users' histories, as indices into the table rows that they use."""

    rows: LookUp
    places: Tensor
    present: Tensor


class Towers(LeadNetwork):
    """An item's score is its vector times the user's, whose last number is 1, so that the item's is its popularity."""

    items: Tensor
    histories: Tensor
    """What an item adds to the vector of a user who has it. The last row stands for none."""

    def __init__(self, encoder: Encoder, design: Design, partners: int, items: int, attributes: Encoder | None) -> None:
        super().__init__(encoder, design, partners)
        generator, width = generator_for(design.settings.seed, "towers"), design.outputs
        self.count, holds_last = items, items % self.group.size == self.group.rank
        self.register_buffer("items", new_table(self.group, items, width + 1, _FIRST_SPREAD, generator))
        self.register_buffer("histories", torch.cat([self.items[:, :-1], torch.zeros(1 if holds_last else 0, width)]))
        self.places = nn.Parameter(torch.ones(HISTORY))
        """How much an item of the history counts, from the latest back."""
        plain = design._replace(settings=design.settings.model_copy(update={"model": "mlp"}), module=None)
        self.attributes = Bottom(attributes, plain, position=-1) if attributes else None

    def look_back(self, history: NDArray[np.int32]) -> Past:
        had, places = np.unique(history % (self.count + 1), return_inverse=True)
        rows = LookUp(self.group, self.histories, self.group.tensor(had))
        return Past(rows, self.group.tensor(places.reshape(history.shape)), self.group.tensor(history != NO_ITEM))

    def users(self, outputs: Tensor, past: Past) -> Tensor:
        weights = past.present * self.places * past.present.sum(1, keepdim=True).clamp(min=1).rsqrt()
        vectors = outputs + functional.embedding_bag(
            past.places, past.rows.values, mode="sum", per_sample_weights=weights
        )
        return functional.pad(vectors, (0, 1), value=1)

    @torch.no_grad()
    def vectors(self, attributes: ItemAttributes | None) -> Tensor:
        """Returns the vectors of all items, on the CPU."""
        items = whole(self.group, self.items, everywhere=True)
        if self.attributes is None or attributes is None:
            return items
        chunks = np.split(attributes.records, range(_ITEMS_AT_ONCE, self.count, _ITEMS_AT_ONCE))
        return items + functional.pad(torch.cat([self.attributes.cut(one).cpu() for one in chunks]), (0, 1))


class RecallFit(LeadFit):
    """A softmax over the items of the batch, corrected for how likely each was to be in it (Yi et al., RecSys 2019)."""

    network: Towers

    def __init__(
        self,
        network: Towers,
        design: Design,
        rows: Encoded,
        schedule: Schedule,
        objective: Objective,
        labels: LabelTally,
        interactions: Interactions,
        attributes: ItemAttributes | None,
    ) -> None:
        trained = interactions.items[: len(schedule.roles)][schedule.roles == TRAIN]
        shares = (np.bincount(trained, minlength=network.count) + 1) / (len(trained) + network.count)
        set_rows(design.group, network.items[:, -1], 0, torch.from_numpy(np.log(shares * len(shares))))
        if interactions.timed:
            network.places.data += _LATEST_COUNTS * torch.exp(-torch.arange(HISTORY) / _LATEST_ITEMS) - 0.5
        super().__init__(network, design, rows, schedule, objective, labels)
        self._interactions, self._attributes, self._shares = interactions, attributes, shares
        rate = schedule.learning_rate
        self.tables = nn.ModuleList(
            RowAdagrad(one, rate * EMBEDDING_RATE_FACTOR) for one in (network.items, network.histories)
        )
        self.places_optimiser = Adam([network.places], rate, self.group)
        self.attributes_optimiser = network.attributes and BottomOptimiser(network.attributes, rate, depth=0)

    def _backward(
        self, records: Records, outputs: Tensor, weights: Tensor, wanted: list[Tensor]
    ) -> tuple[Tensor, Sequence[Tensor]]:
        network, (items, history) = self.network, self._items_and_history(records)
        candidates, targets = np.unique(items, return_inverse=True)
        looked_up, past = LookUp(self.group, network.items, self.group.tensor(candidates)), network.look_back(history)
        vectors, described = looked_up.values.requires_grad_(), None
        own = [vectors, past.rows.values.requires_grad_(), network.places]
        if self.attributes_optimiser and self._attributes:
            inputs = NetworkInputs.of(take(self._attributes.records, candidates), self.group)
            described = self.attributes_optimiser.forward(inputs)
            own.append(described.cut.detach().requires_grad_())
            vectors = vectors + functional.pad(own[-1], (0, 1))
        losses = self._losses(network.users(outputs, past), vectors, candidates, targets)
        if not losses.detach().mean() < self.objective.diverged_loss:
            raise Diverged
        gradients = torch.autograd.grad(loss := losses @ weights, [*own, *wanted])
        for table, rows, gradient in zip(self.tables, (looked_up, past.rows), gradients, strict=False):
            table.step(*rows.returned(gradient))  # type: ignore[operator]
        self.places_optimiser.step(gradients[2:3])
        if self.attributes_optimiser and described:
            self.attributes_optimiser.step(described, gradients[3])
        return loss, gradients[len(own) :]

    def assessing(self, network: LeadNetwork, *, fully: bool) -> Assess:
        """If `fully`, a row's figure is the rank of its item among those that the person did not have yet."""
        assert isinstance(network, Towers)
        vectors = network.vectors(self._attributes).numpy()
        index = ItemIndex(vectors, self._interactions) if fully else None

        @torch.no_grad()
        def assess(records: Records, outputs: Tensor) -> tuple[Tensor, Tensor]:
            items, history = self._items_and_history(records)
            users, ranks = network.users(outputs, network.look_back(history)), np.zeros((len(records), 1), np.float32)
            if index is not None:
                rows, top = records["row"], self.objective.top
                best, _ = index.best(users.cpu().numpy(), self._interactions.first_rows(rows), rows, top)
                ranks[:, 0] = (best == items[:, None]) @ np.arange(1, top + 1)
            candidates, targets = np.unique(items, return_inverse=True)
            chosen = self.group.tensor(vectors[candidates])
            return torch.from_numpy(ranks), self._losses(users, chosen, candidates, targets)

        return assess

    def slopes(self) -> Callable[[Records, Tensor], Tensor]:
        """The label is the item's vector, and the residual is that less the vector that the model expects."""
        network = self.kept
        assert isinstance(network, Towers)
        vectors = network.vectors(self._attributes).numpy()

        def slopes(records: Records, outputs: Tensor) -> Tensor:
            items, history = self._items_and_history(records)
            candidates, targets = np.unique(items, return_inverse=True)
            users = network.users(outputs.requires_grad_(), network.look_back(history))
            losses = self._losses(users, self.group.tensor(vectors[candidates]), candidates, targets)
            return torch.stack(
                [-torch.autograd.grad(losses.sum(), outputs)[0], self.group.tensor(vectors[items, :-1])], 1
            )

        return slopes

    def weights(self) -> dict[str, Tensor]:
        """The items' attributes are folded into their vectors."""
        assert isinstance(self.kept, Towers)
        weights = {name: one for name, one in super().weights().items() if not name.startswith("attributes.")}
        return weights | {"items": self.kept.vectors(self._attributes)}

    def _items_and_history(self, records: Records) -> tuple[Rows, NDArray[np.int32]]:
        rows, interactions = records["row"], self._interactions
        if interactions.timed:
            history = interactions.history(interactions.first_rows(rows), rows)
        else:
            history = interactions.others(rows, self.schedule.roles)
        return interactions.items[rows].astype(np.int64), history

    def _losses(self, users: Tensor, vectors: Tensor, candidates: Rows, targets: Rows) -> Tensor:
        in_batch = -np.expm1(len(users) * np.log1p(-self._shares[candidates].clip(max=1 - 1e-12)))
        correction = self.group.tensor(np.log(in_batch).astype(np.float32))
        return functional.cross_entropy(users @ vectors.T - correction, self.group.tensor(targets), reduction="none")
