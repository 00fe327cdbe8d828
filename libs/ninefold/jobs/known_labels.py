"""The labels of a table that is only scored, by which the lead measures its model.

The match only carries them into the snapshot, in columns that it never looks at, and no cell can fail it. They are
interpreted after the scoring, so nothing that a partner receives depends on them.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ninefold.errors import InputError
from ninefold.jobs.match.chunks import Chunk, distinct
from ninefold.spec.table import TableOptions
from ninefold.spec.training import TaskName
from ninefold.stage.context import StageContext
from ninefold.tables import labels
from ninefold.tables.labels import Labels
from ninefold.tables.origin import Origin
from ninefold.tables.snapshot import SnapshotFile
from ninefold.tables.targets import Target, read_amounts
from ninefold.tables.values.text import null_where

_CELLS, _SOUND = ("known:0", "known:1"), "known:sound"
COLUMNS = (*_CELLS, _SOUND)
_WIDTHS = {"binary": 1, "multiclass": 1, "regression": 1, "ctr_cvr": 2}
"""The tasks that can be measured so, and how many columns the label of each has."""
_LONGEST = 256


def label_among(columns: Collection[str], context: StageContext, task: TaskName) -> TableOptions | None:
    """The label that the model was trained for, if the table has it, and otherwise the table's own."""
    own = context.source.options
    trained = context.stored_model.label if context.stored_model and not context.terms.training else None
    for options in (own,) if trained is None or trained.label == own.label else (trained, own):
        names = set(options.label_columns)
        if len(options.label_columns) == _WIDTHS.get(task) and names <= set(columns) - set(own.ignore or ()):
            return options
    return None


def carry(chunk: Chunk, context: StageContext, task: TaskName) -> dict[str, Any]:
    """Returns the snapshot's columns for these rows: amounts as numbers, and classes as they are spelled."""
    if (options := label_among(chunk.types, context, task)) is None:
        return {}
    rows, columns, sound = len(chunk.cells), {}, True
    for key, name in zip(_CELLS, options.label_columns, strict=False):
        try:
            if task == "regression":
                cells = pa.array(read_amounts(chunk.cells[name], name, chunk.types[name], chunk.origin))
            else:
                text = labels.label_text(chunk.cells[name], name, options, chunk.origin)
                cells = pc.utf8_slice_codeunits(text, 0, _LONGEST).cast(pa.string())
        except (InputError, ValueError, OverflowError, pa.ArrowException):
            cells, sound = pa.nulls(rows, pa.float32() if task == "regression" else pa.string()), False
        columns[key] = cells if chunk.forgotten is None else null_where(pa.array(chunk.forgotten), cells)
    return columns | {_SOUND: np.full(rows, sound)}


class KnownLabels(NamedTuple):
    """Reads those columns of a snapshot as `tables.targets` gives labels."""

    target: Target
    options: TableOptions
    origin: Origin

    @classmethod
    def of(cls, snapshot: SnapshotFile, task: TaskName, options: TableOptions, origin: Origin) -> "KnownLabels":
        """Raises InputError, as does `read`, if the cells are not labels of this task."""
        spellings = {name: set[str]() for name in options.label_columns}
        for _, table in snapshot.tables(list(COLUMNS), 0, snapshot.rows):
            if not pc.all(table[_SOUND], min_count=0).as_py():
                raise InputError("Some cells cannot be read.")
            for key, found in zip(_CELLS, spellings.values(), strict=False):
                if task != "regression" and len(found) <= labels.MOST_CLASSES:
                    found.update(distinct(table[key], labels.MOST_CLASSES))
        return cls(Target.of(task, spellings, options, origin, lenient=True), options, origin)

    def read(self, table: pa.Table) -> Labels:
        if self.target.task == "regression":
            amounts: Labels = table[_CELLS[0]].to_numpy()
            return amounts
        cells = pa.table({name: table[key] for key, name in zip(_CELLS, self.options.label_columns, strict=False)})
        return self.target.read(cells, {}, self.options, self.origin)
