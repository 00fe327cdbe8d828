"""A policy's live choices: the best action that a row allows or, at a set rate, any of them."""

import base64
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from torch import Tensor

from ninefold.errors import InputError
from ninefold.jobs.policy.actions import Mask, allowed_in, mask_of
from ninefold.jobs.policy.objective import PolicyObjective
from ninefold.models.lookup import NOT_FOUND, Lookup
from ninefold.models.request_rows import RequestOptions
from ninefold.spec.table import Kind, TableOptions
from ninefold.tables.cells import cell_text
from ninefold.tables.decision_log.entries import About
from ninefold.tables.ids import id_text
from ninefold.tables.keys import parts_of
from ninefold.tables.origin import Origin
from ninefold.tables.snapshot import NO_ACTION
from ninefold.tables.survey import ColumnType
from ninefold.tables.values.text import Column

_ORIGIN = Origin("the request")


@dataclass(frozen=True)
class Situations:
    possible: Mask
    limited: list[bool]
    episodes: list[str | None]


class Decider:
    def __init__(
        self,
        objective: PolicyObjective,
        kinds: dict[str, Kind],
        ids: TableOptions,
        types: dict[str, ColumnType],
        limits: list[Lookup],
    ) -> None:
        """`limits` are the tables that say what people may get. The first that has a person counts."""
        self._objective, self._random, named = objective, np.random.default_rng(), objective.columns
        self._names = np.array([*objective.classes, None], object)
        self._limits, keys = limits, list(ids.id_kinds.values())
        self._by_person = [named.get("episode")] in keys
        self._parts = next((key for key in keys if named.get("episode") in key and not self._by_person), [])
        """Those of the ID, if the episode is one of them."""
        self._keys = {
            key: [name for name in (key, named.get(key)) if name and name not in kinds]
            for key in ("allowed", *["episode"] * ("episode" in named and not self._by_person))
        }
        self.keys = {name for names in self._keys.values() for name in names}
        """Those of a row that are no features."""
        person = named["episode"] if self._by_person else next((key[0] for key in keys if len(key) == 1), "id")
        self.about = About(
            kinds=kinds,
            columns=named | {"id": person},
            id_kinds=list(ids.id_kinds) or ["id"],
            keys=ids.id_kinds,
            ignored=sorted(types.keys() - {*kinds, *named.values(), person}),
            options=_options(kinds, types) | ids.model_dump(include={"region"}, exclude_none=True),
        )

    def read(self, rows: list[dict[str, Any]], ids: list[str | None], *, logged: bool) -> Situations:
        """A row that does not say what it allows has its person's limits."""
        classes, own = self._objective.classes, [self._given(row, "allowed") for row in rows]
        mask = self._standing(ids)
        if places := [place for place, given in enumerate(own) if given]:
            values = [own[place][0] for place in places]
            if any(isinstance(value, dict) for value in values):
                raise InputError('A row\'s `allowed` should be a list of actions, such as ["a", "b"].')
            cells = pa.chunked_array([list(map(cell_text, values))], pa.string())
            mask[places] = mask_of(allowed_in(cells, "allowed", _ORIGIN), classes, len(places))
            mask[[place for place, value in zip(places, values, strict=True) if value == []]] = False
        episodes = [self._episode(row, name) for row, name in zip(rows, ids, strict=True)]
        if logged and self._objective.discount is not None:
            key, names = ("id", ids) if self._by_person else ("episode", episodes)
            if id_text(pa.array(names, pa.string()), key, _ORIGIN).null_count:
                raise InputError(f"This policy was learned from sequences, so each row needs its `{key}`.")
        return Situations(self._objective.possible(mask), [not row.all() for row in mask], episodes)

    def choose(self, outputs: Tensor, possible: Mask, wish: RequestOptions) -> dict[str, list[Any]]:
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

    def _standing(self, ids: list[str | None]) -> Mask:
        classes = self._objective.classes
        mask = mask_of(None, classes, len(ids))
        for table in reversed(self._limits):
            found = table.find(id_text(pa.array(ids, pa.string()), "id", _ORIGIN))
            if count := int((own := found != NOT_FOUND).sum()):
                mask[own] = mask_of(table.rows.take(found[own])["allowed"], classes, count)
        return mask

    def _episode(self, row: dict[str, Any], person: str | None) -> str | None:
        if self._parts and (part := parts_of(person, self._parts)[self._objective.columns["episode"]]):
            return part
        return cell_text([*self._given(row, "episode"), None][0])

    def _given(self, row: dict[str, Any], key: str) -> list[Any]:
        return [row[name] for name in self._keys.get(key, ()) if name in row]


def _options(kinds: dict[str, Kind], types: dict[str, ColumnType]) -> dict[str, Any]:
    """How the table's text was read, where that is not the default."""
    options: dict[str, Any] = {}
    for name, found in types.items():
        options |= {} if found.missing is None else {"missing": found.missing}
        options |= {"decimal": found.decimal} if kinds.get(name) == "number" and found.decimal != "." else {}
        options |= {"date_order": found.date_order} if kinds.get(name) == "date" and found.date_order != "dmy" else {}
    return options
