"""A party's rows as the matcher leaves them for the trainer.

Later stages read only this copy, so a file that changes under a job is never mixed in. Its order does not depend on
the order of the user's file.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from ninefold.errors import NinefoldError
from ninefold.storage.base import Storage

FORMAT = 1
TRAIN, VALIDATION, TEST = 0, 1, 2
NO_POSITION = -1
"""Of a row that the lead holds in place of a partner's negative example."""


def metadata(matched: int, id_column: str) -> dict[str, bytes]:
    return {"ninefold": orjson.dumps({"format": FORMAT, "matched": matched, "id_column": id_column})}


@dataclass(frozen=True)
class Snapshot:
    """The matched rows, in the order that all parties share; then, at the lead only, its other rows.

    In a job of one party, every row counts as matched.
    """

    matched: int
    id_column: str
    ids: pa.ChunkedArray
    """Text, null where the row has no ID."""
    features: pa.Table
    """A number is a float64 column and a category a string column, null where the value is missing."""
    people: NDArray[np.uint64]
    """A uniform hash of the row's ID, or of its content where it has none: the same for all rows of one person."""
    positions: NDArray[np.int64]
    """Where the row stands among the rows of the user's file, or NO_POSITION."""
    labels: NDArray[np.float32] | None = None
    """0, 1, or NaN for a row that is not trained on."""
    splits: NDArray[np.int8] | None = None
    """TRAIN, VALIDATION or TEST, if the user's table says which."""
    more_ids: dict[str, pa.ChunkedArray] = field(default_factory=dict)
    """The ID columns after the first, in a table that has several."""

    def as_table(self) -> pa.Table:
        """As it is stored. The rows of several such tables, under the metadata of the whole, make one file."""
        own = {"ids": self.ids, "people": self.people, "positions": self.positions}
        own |= {name: values for name in ("labels", "splits") if (values := getattr(self, name)) is not None}
        columns = own | {f"feature:{name}": self.features[name] for name in self.features.column_names}
        columns |= {f"id:{name}": ids for name, ids in self.more_ids.items()}
        return pa.table(columns, metadata=metadata(self.matched, self.id_column))

    @classmethod
    def load(cls, storage: Storage, path: str) -> Self:
        with storage.open(path) as file:
            table = pq.ParquetFile(file).read()
        about = orjson.loads(table.schema.metadata[b"ninefold"])
        if about["format"] != FORMAT:
            raise NinefoldError(f"{path} has format {about['format']}, which needs a later release of Ninefold.")
        stored = [name for name in table.column_names if name.startswith("feature:")]
        arrays = {"people", "positions", "labels", "splits"}.intersection(table.column_names)
        return cls(
            matched=about["matched"],
            id_column=about["id_column"],
            ids=table["ids"],
            more_ids={name.removeprefix("id:"): table[name] for name in table.column_names if name.startswith("id:")},
            features=table.select(stored).rename_columns([name.removeprefix("feature:") for name in stored]),
            **{name: table[name].to_numpy() for name in arrays},
        )
