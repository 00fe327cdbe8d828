import pytest

from ninefold.errors import InputError
from tests.support.companies import Company


@pytest.mark.parametrize(
    ("content", "cause"),
    [("", "Give the IDs"), ("7\n8,Ann\n", "Line 2"), ("1.23457E+17\n", "scientific notation"), ("é", "not UTF-8")],
)
def test_a_list_that_would_forget_the_wrong_people_or_nobody_is_refused(tmp_path, content, cause):
    (tmp_path / "ids.txt").write_text(content, encoding="cp1252")
    with pytest.raises(InputError, match=cause):
        Company(tmp_path, "shop").prepare("forget", "--from", tmp_path / "ids.txt")
