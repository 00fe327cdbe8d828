import numpy as np
import pyarrow as pa
import pytest

from ninefold.tables import directory


@pytest.mark.parametrize("kind", [directory.Directory, directory.SealedDirectory])
def test_rows_come_back_in_any_order_and_sealed_ones_cannot_be_read_on_the_disk(monkeypatch, kind):
    files = []
    monkeypatch.setattr(directory, "_BLOCK_BYTES", 20_000)
    monkeypatch.setattr(directory, "mapped", lambda file, map=directory.mapped: files.append(map(file)) or files[-1])
    numbers = range(5000)
    table = pa.table({"name": [f"secret-{n}" for n in numbers], "tags": [[str(n)] * (n % 3) or None for n in numbers]})
    rows = kind.of(table.schema, (table[start : start + 700] for start in numbers[::700]))
    for wanted in (
        np.random.default_rng(0).integers(5000, size=300),
        np.array([4999, 0, 0]),
        np.array([4321]),
        np.zeros(0, int),
    ):
        assert rows.take(wanted).equals(table.take(wanted))
    (file,) = files
    assert len(file) > 50_000 and (b"secret-" in file[:]) == (kind is directory.Directory)
