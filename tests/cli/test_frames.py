import pandas
import pyarrow.parquet as pq
import pytest

from ninefold.errors import InputError
from ninefold_cli.library.frames import write_frame


def test_what_notebooks_make_is_stored_as_plain_columns(tmp_path):
    frame = pandas.DataFrame({"id": ["b", "a"], 7: pandas.arrays.SparseArray([0.0, 2.0]), "gap": [None, 1.5]})
    frame["band"] = pandas.cut([1, 9], [0, 5, 10])
    write_frame(frame.sort_values("id").set_index("id", append=True), tmp_path / "t.parquet", "shop")
    expected = {"id": ["a", "b"], "7": [2, 0], "gap": [1.5, None], "band": ["(5, 10]", "(0, 5]"]}
    assert pq.read_table(tmp_path / "t.parquet").to_pydict() == expected


@pytest.mark.parametrize("values", [[10**20, 1], [{}, {}], ["a", 1], [1j, 2j]])
def test_a_column_that_cannot_be_stored_is_named(tmp_path, values):
    with pytest.raises(InputError, match='column "odd"'):
        write_frame(pandas.DataFrame({"odd": values}), tmp_path / "t.parquet", "shop")
