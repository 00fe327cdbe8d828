"""All that later subtasks need to know of a party's table, once it has been read."""

import hmac

from pydantic import BaseModel

from ninefold.errors import TemporaryError
from ninefold.jobs.match.spill import Extent
from ninefold.spec.table import Kind, TableOptions
from ninefold.stage import subtasks
from ninefold.storage.base import Storage
from ninefold.tables.origin import Origin
from ninefold.tables.survey import ColumnType
from ninefold.tables.targets import Target


class TableLayout(BaseModel):
    folder: str
    """Of all work on this table, as it and its options now are."""
    identity: str
    """Random, so that it changes whenever that work starts anew."""
    secret: str
    """For a count, whose parts share the key that divides the IDs and the scalar that blinds them."""

    options: TableOptions
    origin: Origin
    types: dict[str, ColumnType]
    """Of every column, in the table's order."""
    typed: bool
    dictionaries: list[str]
    """The columns that the files declare to be categories."""
    chunks: list[Extent]
    """The rows as they were read."""
    not_data: int
    warnings: list[str]

    id_kinds: dict[str, list[str]]
    """The columns of each kind of ID that the job uses, in its order."""
    kinds: dict[str, Kind]
    """Of the features."""
    trains: bool
    scores: bool
    windowed: bool
    negatives: bool
    by_time: bool
    recalls: bool
    randomises: bool = False
    hides_labels: bool = False
    lenient: bool = False
    replays: bool = False
    nodes: bool = False
    decides: bool = False
    target: Target | None
    """At a lead that has a label."""

    @property
    def rows(self) -> int:
        return sum(chunk.rows for chunk in self.chunks)

    @property
    def keeps_times(self) -> bool:
        """Whether the trainer needs the table's times, if it has any."""
        sequences = self.decides and self.trains and self.options.episode is not None
        return self.by_time or self.recalls or self.randomises or self.replays or sequences

    @property
    def withholds_followers(self) -> bool:
        """Whether rows that are only an event's labels or repeats are kept out of the match."""
        return self.hides_labels and self.replays and self.options.event is not None

    @property
    def ids(self) -> TableOptions:
        """All its kinds of ID. A sole ID is also of the kind that the job takes it for."""
        kinds: dict[str, str | list[str]] = {**self.options.id_kinds, **self.id_kinds}
        return TableOptions(id=kinds or None, region=self.options.region)

    @property
    def labels(self) -> list[str]:
        names = [*self.options.label_columns, *(self.options.decision_columns if self.decides else ())]
        return [name for name in names if name in self.types]

    @property
    def classes(self) -> list[str]:
        return self.target.classes if self.target else []

    def derive(self, purpose: str) -> bytes:
        """64 secret bytes."""
        return hmac.digest(bytes.fromhex(self.secret), purpose.encode(), "sha512")

    def save(self, storage: Storage) -> None:
        subtasks.save(storage, f"{self.folder}/layout.json", self)

    @classmethod
    def find(cls, storage: Storage, folder: str) -> "TableLayout | None":
        return subtasks.load(storage, f"{folder}/layout.json", cls)

    @classmethod
    def load(cls, storage: Storage, folder: str) -> "TableLayout":
        if (layout := cls.find(storage, folder)) is None:
            raise TemporaryError("a matcher does not see this party's storage, which all must share")
        return layout
