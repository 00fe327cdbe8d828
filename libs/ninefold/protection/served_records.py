"""The rows of a partner's tables that a live request asks for, as the partner's half encodes them."""

from ninefold.models.lookup import Integers, Lookup, load_rows
from ninefold.models.network_scorers import for_few_rows
from ninefold.models.request_rows import take_rows
from ninefold.nn.encoder import Encoder, Records
from ninefold.tables.snapshot import FEATURE


class ServedRecords:
    def __init__(self, encoder: Encoder, tables: list[Lookup]) -> None:
        self.encoder, self._tables = for_few_rows(encoder), tables
        load_rows(tables)

    def __call__(self, table_indices: Integers, row_indices: Integers) -> Records:
        stored = take_rows(self._tables, table_indices, row_indices)
        assert stored is not None
        return self.encoder.encode(lambda name: stored[FEATURE + name], len(row_indices))
