"""Turns a party's columns into what its network reads. The encoder is fitted on training rows, and stays at home."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from numpy.typing import NDArray
from torch import Tensor

from ninefold.learn.sampling import Rows
from ninefold.tables.names import in_order

_QUANTILES = 16
_FEWEST_ROWS_IN_A_BIN = 64
_LARGEST = 1e150  # so that the difference of two numbers is finite
_MOST_CATEGORIES = 100_000
_MISSING, _RARE, _FIRST_CATEGORY = range(3)


class Inputs(NamedTuple):
    codes: Tensor
    """For each row and column, a row of the embedding table."""
    numbers: Tensor

    def take(self, rows: Rows) -> "Inputs":
        index = torch.from_numpy(rows)
        return Inputs(self.codes.index_select(0, index), self.numbers.index_select(0, index))


@dataclass(frozen=True)
class Encoder:
    """Columns are taken in the order of their names, so that their order in a file changes nothing.

    A number becomes its rank among the training values, which no scale or outlier disturbs, and the code of its
    quantile. A category becomes its code, or one that all rare and unseen values of the column share.
    """

    quantiles: dict[str, list[float]]
    categories: dict[str, list[str]]

    @classmethod
    def fit(cls, features: pa.Table, people: NDArray[np.uint64], rows: Rows) -> Self:
        quantiles, categories = {}, {}
        for name in in_order(features.column_names):
            column = features[name].take(rows)
            if pa.types.is_floating(column.type):
                quantiles[name] = _quantiles(_as_numbers(column))
            else:
                categories[name] = _common_values(column, people[rows])
        return cls(quantiles, categories)

    @property
    def code_counts(self) -> list[int]:
        """How many rows of the embedding table each column has."""
        bins = [len(knots) + 1 for knots in self.quantiles.values()]
        return bins + [len(values) + _FIRST_CATEGORY for values in self.categories.values()]

    def encode(self, features: pa.Table, count: int) -> Inputs:
        """Encodes the first `count` rows."""
        codes = np.empty((count, len(self.code_counts)), np.int32)
        numbers = np.empty((count, len(self.quantiles)), np.float32)
        for index, (name, knots) in enumerate(self.quantiles.items()):
            codes[:, index], numbers[:, index] = _bin_and_rank(_as_numbers(features[name][:count]), np.array(knots))
        for index, (name, values) in enumerate(self.categories.items(), len(self.quantiles)):
            codes[:, index] = _category_codes(features[name][:count], values)
        codes += np.cumsum([0, *self.code_counts], dtype=np.int32)[:-1]
        return Inputs(torch.from_numpy(codes), torch.from_numpy(numbers))


def _as_numbers(column: pa.ChunkedArray) -> NDArray[np.float64]:
    numbers: NDArray[np.float64] = column.to_numpy()
    return numbers.clip(-_LARGEST, _LARGEST)


def _quantiles(values: NDArray[np.float64]) -> list[float]:
    """A value that many rows have is one knot, and the others get quantiles of their own, however few they are."""
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    common = counts * _QUANTILES > counts.sum()
    knots, others = distinct[common], np.repeat(distinct[~common], counts[~common])
    if len(others):
        bins = min(max(len(others) // _FEWEST_ROWS_IN_A_BIN, 1), _QUANTILES)
        knots = np.union1d(knots, others[np.arange(bins + 1) * (len(others) - 1) // bins])
    return [float(knot) for knot in knots]


def _bin_and_rank(values: NDArray[np.float64], knots: NDArray[np.float64]) -> tuple[NDArray[Any], NDArray[Any]]:
    """Ranks run from -1 to 1, in a straight line between knots. A missing value has rank 0 and a code of its own."""
    missing = np.isnan(values)
    if len(knots) < 2:
        return np.where(missing, _MISSING, len(knots)), np.zeros(len(values))
    values = values.clip(knots[0], knots[-1])
    below = (np.searchsorted(knots, values, side="right") - 1).clip(0, len(knots) - 2)
    position = below + (values - knots[below]) / (knots[below + 1] - knots[below])
    return np.where(missing, _MISSING, np.rint(position) + 1), np.where(missing, 0, 2 * position / (len(knots) - 1) - 1)


def _common_values(column: pa.ChunkedArray, people: NDArray[np.uint64]) -> list[str]:
    """Values that several people have. One that names a person would let the network learn labels by heart."""
    fewest = min(max(len(np.unique(people)) // 200, 2), 10)
    table = pa.table({"value": column, "person": people}).drop_null()
    counts = table.group_by("value", use_threads=False).aggregate([("person", "count_distinct")])
    counts = counts.filter(pc.greater_equal(counts["person_count_distinct"], fewest))
    counts = counts.sort_by([("person_count_distinct", "descending"), ("value", "ascending")])
    values: list[str] = counts["value"][:_MOST_CATEGORIES].to_pylist()
    return values


def _category_codes(column: pa.ChunkedArray, values: list[str]) -> NDArray[Any]:
    known = pc.add(pc.index_in(column, value_set=pa.array(values, column.type)), _FIRST_CATEGORY)
    codes: NDArray[Any] = pc.if_else(column.is_null(), _MISSING, known.fill_null(_RARE)).to_numpy()
    return codes
