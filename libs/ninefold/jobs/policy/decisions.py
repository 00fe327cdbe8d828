"""The columns of a log of decisions, checked: what was done, how likely that was, and what it earned."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ninefold.errors import InputError
from ninefold.jobs.policy import actions
from ninefold.spec.table import TableOptions
from ninefold.tables import features
from ninefold.tables.hashing import hash_text
from ninefold.tables.ids import read_ids
from ninefold.tables.origin import Origin
from ninefold.tables.snapshot import NO_ACTION
from ninefold.tables.survey import ColumnType

LEAST_PROPENSITY = 1e-12
_ROUNDING = 1e-6


def read_decisions(
    cells: pa.Table,
    types: dict[str, ColumnType],
    options: TableOptions,
    origin: Origin,
    names: list[str],
    times: NDArray[np.float64] | None,
) -> dict[str, Any]:
    """The snapshot's `actions`, `propensities`, `allowed` and `episodes`, as far as the options name them."""
    name = str(options.action)
    taken = pc.index_in(actions.names_in(cells[name], name, origin), pa.array(names, pa.string()))
    numbers = taken.fill_null(NO_ACTION).to_numpy().astype(np.int16)
    columns, acted = {"actions": numbers} | read_allowed(cells, options, origin), numbers != NO_ACTION
    if options.propensity is not None:
        columns["propensities"] = _propensities(cells, options.propensity, types, origin, acted)
    if options.allowed is not None:
        mask = actions.mask_of(columns["allowed"], names, len(cells))
        if (barred := acted & ~mask[np.arange(len(cells)), numbers]).any():
            raise InputError(
                f"{origin.column(options.allowed)} does not list the action that was taken {origin.on_rows(barred)}. "
                "Write the allowed ones as a JSON array, or parted by , ; or |."
            )
    if options.episode is not None and times is not None:
        episodes = read_ids(cells[options.episode], options.episode, options, origin)
        for column, empty in (options.episode, episodes.is_null().to_numpy()), (str(options.time), np.isnan(times)):
            if empty.any():
                raise InputError(
                    f"{origin.column(column)} is empty {origin.on_rows(empty)}, and each step of a sequence needs its "
                    "episode and its time. Fill those cells, or leave the rows out."
                )
        columns["episodes"] = hash_text(episodes)
    return columns


def read_allowed(cells: pa.Table, options: TableOptions, origin: Origin) -> dict[str, Any]:
    name = options.allowed
    return {} if name is None else {"allowed": actions.allowed_in(cells[name], name, origin)}


def _propensities(
    cells: pa.Table, name: str, types: dict[str, ColumnType], origin: Origin, acted: NDArray[np.bool_]
) -> NDArray[np.float64]:
    """NaN where it is missing."""
    values = features.read_feature(cells[name], name, types[name], "number", origin, trained=False).to_numpy(False)
    endless = np.isinf(
        features.values(cells[name], types[name], "number").to_numpy(False)
    )  # a feature's would be missing
    if (impossible := acted & ((values < LEAST_PROPENSITY) | (values > 1 + _ROUNDING) | endless)).any():
        raise InputError(
            f"{origin.column(name)}, the propensity, is impossible {origin.on_rows(impossible)}: the chance of an "
            "action that was taken is above 0 and at most 1. Correct those cells, or empty them to have them estimated."
        )
    return np.asarray(np.minimum(values, 1), np.float64)
