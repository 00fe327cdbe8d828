"""A policy's live choices: the best action that a row allows or, at a set rate, any of them."""

import base64
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from torch import Tensor

from ninefold.decided.entries import About
from ninefold.errors import InputError
from ninefold.learn.live.rows import Wish
from ninefold.learn.policy.objective import Choices
from ninefold.spec.table import Kind, TableOptions
from ninefold.tables.actions import Mask, allowed_in, mask_of
from ninefold.tables.cells import cell_text
from ninefold.tables.origin import Origin
from ninefold.tables.snapshot import NO_ACTION
from ninefold.tables.values.text import Column

_ORIGIN = Origin("the request")


@dataclass(frozen=True)
class Situations:
    possible: Mask
    limited: list[bool]
    episodes: list[str | None]


class Decider:
    def __init__(self, objective: Choices, kinds: dict[str, Kind], ids: TableOptions) -> None:
        self._objective, self._random, named = objective, np.random.default_rng(), objective.columns
        self._names = np.array([*objective.classes, None], object)
        self._keys = {
            key: [name for name in (key, named.get(key)) if name and name not in kinds]
            for key in ("allowed", "episode")
        }
        self.keys = {name for names in self._keys.values() for name in names}
        """Those of a row that are no features."""
        self._by_person = named.get("episode") in ids.id_columns
        columns = named | ({"id": ids.id_columns[0]} if len(ids.id_columns) == 1 else {})
        columns |= {"episode": "episode"} if self._by_person else {}
        self.about = About(kinds=kinds, columns=columns, id_kinds=list(ids.id_kinds) or ["id"], region=ids.region)

    def read(
        self, rows: list[dict[str, Any]], ids: list[str | None], stored: pa.Table | None, *, logged: bool
    ) -> Situations:
        """A row that does not say what it allows has the limits of its stored row."""
        classes, own = self._objective.classes, [self._given(row, "allowed") for row in rows]
        kept = stored["allowed"] if stored is not None and "allowed" in stored.schema.names else None
        mask = mask_of(kept, classes, len(rows))
        if places := [place for place, given in enumerate(own) if given]:
            values = [own[place][0] for place in places]
            if any(isinstance(value, dict) for value in values):
                raise InputError('A row\'s `allowed` should be a list of actions, such as ["a", "b"].')
            cells = pa.chunked_array([list(map(cell_text, values))], pa.string())
            mask[places] = mask_of(allowed_in(cells, "allowed", _ORIGIN), classes, len(places))
            mask[[place for place, value in zip(places, values, strict=True) if value == []]] = False
        episodes: list[str | None] = [None] * len(rows)
        if logged and self._objective.discount is not None:
            for place, (row, person) in enumerate(zip(rows, ids, strict=True)):
                episode = cell_text([*self._given(row, "episode"), person if self._by_person else None][0])
                if not (episode or "").strip():
                    need = "an `id` or an `episode`" if self._by_person else "its `episode`"
                    raise InputError(f"This policy was learned from sequences, so each row needs {need}.")
                episodes[place] = episode
        return Situations(self._objective.possible(mask), [not row.all() for row in mask], episodes)

    def choose(self, outputs: Tensor, possible: Mask, wish: Wish) -> dict[str, list[Any]]:
        best = self._objective.choose(outputs, possible)
        explore = self._objective.explore if wish.explore is None else wish.explore
        if not wish.decide:
            return {"action": self._names[best].tolist()}
        counts, (coins, draws) = possible.sum(1), self._random.random((2, len(best)))
        drawn = (possible.cumsum(1) > (draws * counts).astype(int)[:, None]).argmax(1)
        chosen = np.where((coins < explore) & (best != NO_ACTION), drawn, best)
        propensities = np.minimum(explore / counts.clip(1) + (1 - explore) * (chosen == best), 1).astype(object)
        propensities[best == NO_ACTION] = None
        return {"action": self._names[chosen].tolist(), "propensity": propensities.tolist()}

    def contexts(self, situations: Situations, features: dict[str, Column]) -> list[tuple[Any, ...]]:
        """For each row, the last three fields of a `Decision`."""
        columns = [column.to_pylist() for column in features.values()]
        for column, kind in zip(columns, self.about["kinds"].values(), strict=True):
            if kind == "image":
                column[:] = [cell and base64.b64encode(cell).decode() for cell in column]
        return [
            (self._names[:-1][possible].tolist() if limited else None, episode, values)
            for possible, limited, episode, *values in zip(
                situations.possible, situations.limited, situations.episodes, *columns, strict=True
            )
        ]

    def _given(self, row: dict[str, Any], key: str) -> list[Any]:
        return [row[name] for name in self._keys[key] if name in row]
