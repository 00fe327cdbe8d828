import pyarrow as pa
import pytest

from ninefold.spec.table import TableOptions
from ninefold.storage.folder import FolderStorage
from ninefold.tables import forgetting

OPTIONS = TableOptions(id={"phone": "mobile", "email": "mail", "card": ["shop", "number"]}, region="US")
IDS = pa.table(
    {
        "mobile": ["(415) 555-2671", None, "415 555 2672", None],
        "mail": ["a@example.com", "B@Example.com", None, None],
        "shop": ["x", "x", "y", None],
        "number": ["007", "7", "007", None],
    }
)


@pytest.mark.parametrize(
    ("typed", "rows"),
    [
        ("+1 415-555-2671", [0]),
        ("4155552672", [2]),
        (" b@EXAMPLE.com ", [1]),
        ("x|007", [0]),
        ("007", []),
        ("NULL", []),
    ],
)
def test_a_person_is_found_by_any_kind_of_id_however_it_is_written(typed, rows):
    people = forgetting.as_typed([typed], [OPTIONS.region])
    found = forgetting.rows_of(people, dict(zip(IDS.column_names, IDS.columns, strict=True)), OPTIONS, len(IDS))
    assert found.nonzero()[0].tolist() == rows


def test_a_data_set_has_its_own_list_and_that_of_all(tmp_path):
    storage, (one, two) = FolderStorage(tmp_path), (forgetting.as_typed([typed], []) for typed in "ab")
    for data_set, people in ("../shop", one), (None, two), ("../shop", two):
        forgetting.add_forgotten(storage, data_set, people)
    assert sorted(forgetting.forgotten(storage, "../shop")) == sorted([*one, *two])
    assert list(forgetting.forgotten(storage, "other")) == list(two)
