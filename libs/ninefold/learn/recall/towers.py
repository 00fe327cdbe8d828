"""The network's two towers, and how they learn."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ninefold.learn.encoder import Encoder, Records
from ninefold.learn.fitting import Assess, LeadFit
from ninefold.learn.network import Bottom, Design, Inputs, LeadNetwork, generator_for
from ninefold.learn.objectives import Objective
from ninefold.learn.optimisers import EMBEDDING_RATE_FACTOR, Adam, BottomOptimiser, RowAdagrad
from ninefold.learn.recall.interactions import HISTORY, NO_ITEM, Attributes, Interactions
from ninefold.learn.recall.retrieval import Index
from ninefold.learn.roles import Tally
from ninefold.learn.schedule import Schedule
from ninefold.learn.streams import Encoded, take
from ninefold.learn.wire import Diverged
from ninefold.tables.snapshot import TRAIN

_FIRST_SPREAD = 0.01
_LATEST_COUNTS, _LATEST_ITEMS = 4, 4
"""At first: how much more the latest item counts, and over how many items that fades."""
_ITEMS_AT_ONCE = 4096


class Towers(LeadNetwork):
    """An item's score is its vector times the user's, whose last number is 1, so that the item's is its popularity."""

    items: Tensor
    histories: Tensor
    """What an item adds to the vector of a user who has it. The last row stands for none."""

    def __init__(self, encoder: Encoder, design: Design, partners: int, items: int, attributes: Encoder | None) -> None:
        super().__init__(encoder, design, partners)
        generator, width = generator_for(design.settings.seed, "towers"), design.outputs
        self.register_buffer("items", torch.empty(items, width + 1).normal_(0, _FIRST_SPREAD, generator=generator))
        self.register_buffer("histories", torch.cat([self.items[:, :-1], torch.zeros(1, width)]))
        self.places = nn.Parameter(torch.ones(HISTORY))
        """How much an item of the history counts, from the latest back."""
        plain = Design(design.settings.model_copy(update={"model": "mlp"}), width)
        self.attributes = Bottom(attributes, plain, position=-1) if attributes else None

    def users(self, outputs: Tensor, history: Tensor, among: tuple[Tensor, Tensor] | None = None) -> Tensor:
        """In training, `among` has the rows of `histories` that the batch uses, and the history as places in those."""
        table, codes = among or (self.histories, history % len(self.histories))
        present = history != NO_ITEM
        weights = present * self.places * present.sum(1, keepdim=True).clamp(min=1).rsqrt()
        vectors = outputs + functional.embedding_bag(codes, table, mode="sum", per_sample_weights=weights)
        return functional.pad(vectors, (0, 1), value=1)

    @torch.no_grad()
    def vectors(self, attributes: Attributes | None) -> Tensor:
        """Of all items."""
        if self.attributes is None or attributes is None:
            return self.items
        chunks = np.split(attributes.records, range(_ITEMS_AT_ONCE, len(self.items), _ITEMS_AT_ONCE))
        return self.items + functional.pad(
            torch.cat([self.attributes.forward(Inputs.of(one)) for one in chunks]), (0, 1)
        )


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
        labels: Tally,
        interactions: Interactions,
        attributes: Attributes | None,
    ) -> None:
        trained = interactions.items[: len(schedule.roles)][schedule.roles == TRAIN]
        shares = (np.bincount(trained, minlength=len(network.items)) + 1) / (len(trained) + len(network.items))
        network.items[:, -1] = torch.from_numpy(np.log(shares * len(shares)))
        if interactions.timed:
            network.places.data += _LATEST_COUNTS * torch.exp(-torch.arange(HISTORY) / _LATEST_ITEMS) - 0.5
        super().__init__(network, design, rows, schedule, objective, labels)
        self._interactions, self._attributes, self._shares = interactions, attributes, torch.from_numpy(shares)
        rate = schedule.learning_rate
        self.tables = nn.ModuleList(
            RowAdagrad(one, rate * EMBEDDING_RATE_FACTOR) for one in (network.items, network.histories)
        )
        self.places_optimiser = Adam([network.places], rate)
        self.attributes_optimiser = network.attributes and BottomOptimiser(network.attributes, rate, depth=0)

    def _backward(
        self, records: Records, outputs: Tensor, weights: Tensor, wanted: list[Tensor]
    ) -> tuple[Tensor, Sequence[Tensor]]:
        network, (items, history) = self.network, self._items_and_history(records)
        candidates, targets = torch.unique(items, return_inverse=True)
        had, places = map(torch.from_numpy, np.unique(history.numpy() % len(network.histories), return_inverse=True))
        vectors, embedded = network.items[candidates].requires_grad_(), network.histories[had].requires_grad_()
        own, whole, described = [vectors, embedded, network.places], vectors, None
        if self.attributes_optimiser and self._attributes:
            described = self.attributes_optimiser.forward(Inputs.of(take(self._attributes.records, candidates.numpy())))
            own.append(described.cut.detach().requires_grad_())
            whole = vectors + functional.pad(own[-1], (0, 1))
        losses = self._losses(
            network.users(outputs, history, (embedded, places.view_as(history))), whole, candidates, targets
        )
        if not losses.detach().mean() < self.objective.diverged_loss:
            raise Diverged
        gradients = torch.autograd.grad(loss := losses @ weights, [*own, *wanted])
        for table, codes, gradient in zip(self.tables, (candidates, had), gradients, strict=False):
            table.step(codes[:, None], gradient[:, None])  # type: ignore[operator]
        self.places_optimiser.step(gradients[2:3])
        if self.attributes_optimiser and described:
            self.attributes_optimiser.step(described, gradients[3])
        return loss, gradients[len(own) :]

    def assessing(self, network: LeadNetwork, *, fully: bool) -> Assess:
        """In full, a row's figure is the rank of its item among those that the person did not have yet."""
        assert isinstance(network, Towers)
        vectors = network.vectors(self._attributes)
        index = Index(vectors.numpy(), self._interactions) if fully else None

        @torch.no_grad()
        def assess(records: Records, outputs: Tensor) -> tuple[Tensor, Tensor]:
            items, history = self._items_and_history(records)
            users, ranks = network.users(outputs, history), torch.zeros(len(records), 1)
            if index is not None:
                rows = records["row"]
                best, _ = index.best(users.numpy(), self._interactions.first_rows(rows), rows, self.objective.top)
                ranks[:, 0] = (torch.from_numpy(best) == items[:, None]).float() @ torch.arange(1.0, best.shape[1] + 1)
            candidates, targets = torch.unique(items, return_inverse=True)
            return ranks, self._losses(users, vectors[candidates], candidates, targets)

        return assess

    def weights(self) -> dict[str, Tensor]:
        """The items' attributes are folded into their vectors."""
        assert isinstance(self.kept, Towers)
        weights = {name: one for name, one in super().weights().items() if not name.startswith("attributes.")}
        return weights | {"items": self.kept.vectors(self._attributes)}

    def _items_and_history(self, records: Records) -> tuple[Tensor, Tensor]:
        rows, interactions = records["row"], self._interactions
        if interactions.timed:
            history = interactions.history(interactions.first_rows(rows), rows)
        else:
            history = interactions.others(rows, self.schedule.roles)
        return torch.from_numpy(interactions.items[rows]).long(), torch.from_numpy(history).long()

    def _losses(self, users: Tensor, vectors: Tensor, candidates: Tensor, targets: Tensor) -> Tensor:
        in_batch = -torch.expm1(len(users) * torch.log1p(-self._shares[candidates]))
        return functional.cross_entropy(users @ vectors.T - in_batch.log().float(), targets, reduction="none")
