"""The input requirements of [train]. They add the task "recall", whose lead has a table of interactions."""

from typing import Any

from ninefold.jobs import known_labels
from ninefold.jobs.match.chunks import Chunk, SeenValues
from ninefold.jobs.match.requirements import require_key
from ninefold.jobs.model_requirements import ModelRequirements
from ninefold.spec.table import TableOptions
from ninefold.stage.context import StageContext
from ninefold.tables.reader import Reader
from ninefold.tables.targets import Target, read_items


class TrainRequirements(ModelRequirements):
    further_columns = known_labels.COLUMNS

    def __init__(self, context: StageContext) -> None:
        super().__init__(context)
        self._interactions = self.chronological = self.leads and self.task == "recall"

    def check_lead(self, reader: Reader) -> None:
        if not self._interactions:
            super().check_lead(reader)
            return
        for key in "id", "item":
            require_key(reader, key, f"Recall needs an {key} in {reader.origin.file}.")

    def label_columns(self, reader: Reader) -> list[str]:
        return [] if self._interactions else super().label_columns(reader)

    def target(self, reader: Reader, seen: SeenValues) -> tuple[Target | None, list[str]]:
        return self.target_of(reader, {}) if self._interactions and self.trains else super().target(reader, seen)

    def keeps_times(self, options: TableOptions) -> bool:
        return self._interactions or super().keeps_times(options)

    def read_columns(self, chunk: Chunk) -> dict[str, Any]:
        columns = super().read_columns(chunk)
        if self._interactions and chunk.options.item in chunk.types:
            columns["item"] = read_items(chunk.cells, chunk.types, chunk.options, chunk.origin)
        if self.scores and self.leads:
            columns |= known_labels.carry(chunk, self.context, self.task)
        return columns
