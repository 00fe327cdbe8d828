"""An even sample of a party's whole table, which is drawn before anything is sent."""

import numpy as np

from ninefold.evaluation.drift import SAMPLE_ROWS, FeatureSample, IdSample
from ninefold.jobs.match import spill
from ninefold.jobs.match.layout import TableLayout
from ninefold.jobs.match.rows import Rows
from ninefold.jobs.match.spill import Extent
from ninefold.storage.base import Storage


def sample_of(storage: Storage, layout: TableLayout, parts: list[list[Extent]]) -> FeatureSample:
    """People fall into the parts by their hashes, so one part stands for all. A row without an ID is a person."""
    part = next((one for one in parts if any(piece.rows for piece in one)), parts[0])
    rows = Rows(layout, spill.load(storage, part))
    count = min(len(rows), SAMPLE_ROWS)
    rows = rows.take(rows.hashes.argsort(kind="stable")[np.arange(count) * len(rows) // max(count, 1)])
    people = np.where(rows.ids.is_valid().to_numpy(), rows.table["people"], np.arange(count, dtype=np.uint64))
    columns = [name for names in layout.id_kinds.values() for name in names]
    ids = IdSample(columns, rows.ids, sum(piece.rows for one in parts for piece in one))
    return FeatureSample(layout.kinds, lambda name: rows.feature(name, layout.origin), people, ids)
