"""The rows of a request, as the lead's features: those that a row brings, and otherwise those that are looked up."""

import dataclasses
import difflib
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ninefold.errors import InputError
from ninefold.models.lookup import NOT_FOUND, Integers, Lookup
from ninefold.nn.columns import MISSING, Vocabulary
from ninefold.nn.encoder import Encoder
from ninefold.spec.table import Kind
from ninefold.tables.cells import cell_text, read_cells
from ninefold.tables.ids import id_text
from ninefold.tables.origin import Origin
from ninefold.tables.snapshot import FEATURE
from ninefold.tables.survey import ColumnType
from ninefold.tables.values.text import Column

_ORIGIN = Origin("the request")
_EXACT_BELOW = 2**53


class RequestOptions(NamedTuple):
    """What a request asks beside its rows."""

    top: int | None = None
    decide: bool = False
    explore: float | None = None


@dataclass(frozen=True)
class _Indexed(Vocabulary):
    """Arrow would hash all values again for every request."""

    @cached_property
    def _codes(self) -> dict[str | None, int]:
        return {None: MISSING} | {value: code for code, value in enumerate(self.values.to_pylist(), 1 + self.shared)}

    def codes(self, column: pa.Array) -> NDArray[np.int32]:
        codes = np.array([self._codes.get(value, 1) for value in column.to_pylist()], np.int32)
        if self.shared > 1 and (rare := codes == 1).any():
            codes[rare] = Vocabulary(self.values[:0], self.shared).codes(column.filter(rare))
        return codes


def for_few_rows(encoder: Encoder) -> Encoder:
    vocabularies: dict[str, Vocabulary] = {}
    for name, known in encoder.vocabularies.items():
        vocabularies[name] = _Indexed(known.values, known.shared)
        vocabularies[name].codes(pa.array([None], pa.string()))
    return dataclasses.replace(encoder, vocabularies=vocabularies)


def take_rows(tables: list[Lookup], numbers: Integers, rows: Integers) -> pa.Table | None:
    """Each row from the table of that number, and nulls where that is NOT_FOUND."""
    owns = [np.flatnonzero(numbers == number) for number in range(len(tables))]
    parts = [table.rows.take(rows[own]) for table, own in zip(tables, owns, strict=True) if len(own)]
    if len(parts) == 1 and NOT_FOUND not in numbers:
        return parts[0]
    if not parts or not parts[0].num_columns:
        return None
    order = np.full(len(rows), NOT_FOUND)
    order[np.concatenate(owns)] = np.arange(sum(map(len, owns)))
    return pa.concat_tables(parts, promote_options="default").take(pa.array(order, mask=order == NOT_FOUND))


class RequestReader:
    def __init__(self, kinds: dict[str, Kind], tables: list[Lookup], others: set[str]) -> None:
        """`others` are further keys that a row may have."""
        self._kinds, self._tables = kinds, tables
        self._types = {name: found for table in tables[::-1] for name, found in table.types.items()}
        self._id_columns = next((one for table in tables for one in table.about.ids.id_kinds.values()), [])
        self._known = {"id", *kinds, *self._types, *others}

    def find(self, rows: list[dict[str, Any]]) -> tuple[list[str | None], Integers, Integers]:
        """Each row's ID as given, and the table and the row in which it is."""
        given = [self._id(row) for row in rows]
        ids, (numbers, places) = (
            id_text(pa.array(given, pa.string()), "id", _ORIGIN),
            np.full((2, len(rows)), NOT_FOUND),
        )
        for number, table in reversed(list(enumerate(self._tables))):
            found = table.find(ids)
            numbers[found != NOT_FOUND], places[found != NOT_FOUND] = number, found[found != NOT_FOUND]
        return given, numbers, places

    def features(self, rows: list[dict[str, Any]], stored: pa.Table | None) -> dict[str, Column]:
        brought = set[str]().union(*rows)
        for name in sorted(brought - self._known):
            nearest = difflib.get_close_matches(name, self._known, n=1)
            advice = f'Did you mean "{nearest[0]}"?' if nearest else f"Its features are: {', '.join(self._kinds)}."
            raise InputError(f'A row has "{name[:200]}", which is no column of the model\'s table. {advice}')
        features = {}
        for name, kind in self._kinds.items():
            own = stored[FEATURE + name] if stored is not None else None
            if own is None or (name in brought and name != "id"):
                values = [row.get(name) if name != "id" else None for row in rows]
                cells = read_cells(values, name, self._types.get(name, ColumnType("text")), kind, _ORIGIN)
                cells = cells if isinstance(cells, pa.ChunkedArray) else pa.chunked_array([cells])
                if own is not None and not all(bring := [name in row for row in rows]):
                    both = pa.chunked_array([*own.chunks, *cells.cast(own.type).chunks], own.type)
                    cells = both.take(np.arange(len(rows)) + len(rows) * np.array(bring))
                own = cells
            features[name] = own
        return features

    def _id(self, row: dict[str, Any]) -> str | None:
        """A row may also name it as its table does."""
        if isinstance(given := row.get("id"), str):
            return given
        parts = given if isinstance(given, list) else [given] if "id" in row else [*map(row.get, self._id_columns)]
        if any(
            isinstance(one, bool | dict | list) or (isinstance(one, float) and abs(one) >= _EXACT_BELOW)
            for one in parts
        ):
            raise InputError(
                "A row's `id` should be text, a whole number of up to 19 digits, or a list of a key's parts."
            )
        texts = [cell_text(part) for part in parts]
        if len(texts) < 2 or None in texts:
            return texts[0] if len(texts) == 1 else None
        return "|".join(str(text).strip().replace("\\", "\\\\").replace("|", "\\|") for text in texts)
