"""Prediction for `recall`: the best items for each person, from the last of the person's rows."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from ninefold.evaluation.sampling import Rows
from ninefold.models.predictor import ScoredSpan
from ninefold.models.recall.interactions import NO_ITEM, Interactions
from ninefold.models.recall.retrieval import ItemIndex
from ninefold.models.recall.towers import Towers

_PEOPLE_AT_ONCE = 2048
COLUMNS = {"rank": np.zeros(0, np.int64), "item": pa.array([], pa.string()), "score": np.zeros(0)}


class Recommender:
    def __init__(self, towers: Towers, interactions: Interactions, top: int) -> None:
        self._towers = towers
        self._interactions = interactions
        self._top = top
        self._index = ItemIndex(towers.items.cpu().numpy(), interactions)

    @torch.no_grad()
    def for_span(self, outputs: Tensor, first: int) -> ScoredSpan:
        """Ranks items for each person whose last row is in the span that starts at the row index `first`."""
        starts = self._interactions.starts
        ending = np.flatnonzero((starts[1:] > first) & (starts[1:] <= first + len(outputs)))
        found = []
        for people in np.split(ending, range(_PEOPLE_AT_ONCE, len(ending), _PEOPLE_AT_ONCE)):
            firsts, ends = starts[people], starts[people + 1]
            past = self._towers.look_back(self._interactions.history(firsts, ends))
            users = self._towers.users(outputs[ends - 1 - first].to(self._towers.group.device), past)
            found.append(self._index.best(users.cpu().numpy(), firsts, ends, self._top))
        items, scores = (np.concatenate(parts) for parts in zip(*found, strict=True))
        people, ranks = np.nonzero(items != NO_ITEM)
        names = self._interactions.catalogue.take(items[people, ranks])
        columns = {"rank": ranks + 1, "item": names, "score": scores[people, ranks].astype(np.float64)}
        return ScoredSpan(len(outputs), columns, starts[ending[people] + 1] - 1 - first)

    @torch.no_grad()
    def for_people(self, outputs: Tensor, lasts: Rows, top: int | None) -> Iterator[tuple[int, str, float]]:
        """Yields a person's index, an item and its score, best first. `lasts` are their last rows, or -1 if new."""
        ends = lasts + 1
        firsts = np.where(ends, self._interactions.first_rows(lasts.clip(0)), 0)
        users = self._towers.users(outputs, self._towers.look_back(self._interactions.history(firsts, ends)))
        items, scores = self._index.best(users.numpy(), firsts, ends, top or self._top)
        people, ranks = np.nonzero(items != NO_ITEM)
        names = self._interactions.catalogue.take(items[people, ranks]).to_pylist()
        return zip(people.tolist(), names, scores[people, ranks].tolist(), strict=True)
