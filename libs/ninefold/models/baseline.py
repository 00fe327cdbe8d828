"""What a version keeps of its training, so that the rows that it scores can be compared with that.

It is a file beside the model's, so it is encrypted and erased as that one is. The columns are those of the party's
whole table, and not of its matched rows, which another party chooses.
"""

from typing import Self

import numpy as np
import orjson
import pyarrow as pa
from pydantic import BaseModel

from ninefold.errors import NinefoldError
from ninefold.evaluation.drift import SAMPLE_ROWS, Distribution, FeatureSample, Histogram, Values, WordBins
from ninefold.stage.context import StageContext
from ninefold.stage.folders import JobFolders
from ninefold.stage.outcome import ModelHalf
from ninefold.storage.base import Storage
from ninefold.tables.snapshot import FEATURE, SnapshotFile

FORMAT = 1


class OutputBaseline(BaseModel):
    """What one part of the lead's model gave and received on rows that it had not learned from."""

    rows: int
    score: list[Histogram]
    partners: dict[str, list[Histogram]]
    score_moved: bool = False
    partners_moved: bool = False
    """Whether the weights behind those numbers were still being learned while the rows passed."""


class IdBaseline(BaseModel):
    columns: list[str]
    forms: Distribution
    rows: int


class Baseline(BaseModel):
    format: int = FORMAT
    people: int = 0
    columns: dict[str, Distribution] = {}
    ids: IdBaseline | None = None
    outputs: dict[str, OutputBaseline] = {}
    """By the part of the model."""

    @classmethod
    def of(cls, sample: FeatureSample) -> Self:
        if not len(sample.people):
            return cls()
        columns = {name: Distribution.of(Values(sample, name)) for name in sample.kinds}
        baseline = cls(people=len(np.unique(sample.people)), columns=columns)
        if (ids := sample.ids) and ids.columns:
            baseline.ids = IdBaseline(columns=ids.columns, forms=Distribution.of(sample.id_forms()), rows=ids.rows)
        return baseline

    @classmethod
    def of_served_rows(cls, storage: Storage, half: ModelHalf) -> Self:
        """For a version without stored columns. The rows are a stream's latest, or at a partner the matched ones."""
        if half.rows is None:
            return cls()
        with SnapshotFile.open(storage, half.rows.path) as snapshot:
            kinds = {name: kind for name, kind in half.features.items() if FEATURE + name in snapshot.columns}
            most = min(SAMPLE_ROWS, max((64 << 20) // snapshot.row_bytes, 1))
            stride, names = -(-snapshot.rows // most), ["people", *(FEATURE + name for name in kinds)]
            tables = snapshot.tables(names, 0, snapshot.rows)
            taken = [table.take(np.arange(-span.start % stride, len(table), stride)) for span, table in tables]
        if not taken:
            return cls()
        rows = pa.concat_tables(taken)
        return cls.of(FeatureSample(kinds, lambda name: rows[FEATURE + name], rows["people"].to_numpy()))

    @classmethod
    def load(cls, storage: Storage, path: str | None) -> Self:
        """It is empty if there is no such file."""
        if path is None:
            return cls()
        try:
            with storage.open(path) as file:
                about = orjson.loads(file.read())
        except FileNotFoundError:
            return cls()
        if about["format"] > FORMAT:
            raise NinefoldError(f"{path} has format {about['format']}, which needs a later release of Ninefold.")
        return cls.model_validate(about)

    def after(self, earlier: "Baseline") -> Self:
        """A warm start keeps what the earlier version learned, so that one's values are not new to it."""
        for name, column in self.columns.items():
            before = earlier.columns[name].bins if name in earlier.columns else None
            if isinstance(column.bins, WordBins) and isinstance(before, WordBins):
                column.bins.inherit(before)
        return self

    def save(self, storage: Storage, path: str) -> None:
        with storage.create(path) as file:
            file.write(self.model_dump_json().encode())


def working_path(context: StageContext) -> str:
    """Where the stage that reads the table to train on leaves the baseline of its columns."""
    return f"{context.folders.checkpoints('baseline')}/columns"


def record(context: StageContext, folders: JobFolders, half: ModelHalf, outputs: dict[str, OutputBaseline]) -> None:
    baseline = Baseline.load(context.storage, working_path(context))
    baseline.outputs, half.baseline = outputs, folders.model("baseline")
    baseline.save(context.storage, half.baseline)
