import itertools

import pyarrow as pa
import pyarrow.parquet as pq
import pytest


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """Saves bytes or text as they are, and an Arrow table as Parquet, each time in a new folder."""
    root, numbers = tmp_path_factory.mktemp("saved"), itertools.count()

    def save(content, name="customers.csv"):
        path = root / str(next(numbers)) / name
        path.parent.mkdir()
        if isinstance(content, pa.Table):
            pq.write_table(content, path)
        elif callable(content):
            content(path)
        else:
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save
