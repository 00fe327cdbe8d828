"""A home's copies of data frames are told from the user's own files, since only they may be erased."""

import pytest

from ninefold.party.home import Home
from ninefold_cli import frame_copies


@pytest.mark.parametrize("name", ["customers", "../../up", "_", "𐐀" * 200])
def test_any_name_gives_a_copy_inside_the_home(tmp_path, name):
    path = frame_copies.new_path(home := Home(tmp_path), name)
    assert frame_copies.is_one(home, path) and len(path.name.encode()) < 255


def test_only_copies_count_with_or_without_a_name(tmp_path):
    path = frame_copies.new_path(home := Home(tmp_path), "my customers")
    assert path.name.startswith("my-customers-")
    assert frame_copies.is_one(home, path.with_stem("1798714256220066470"))
    assert not frame_copies.is_one(home, path.with_stem("sales-2026"))
    assert not frame_copies.is_one(home, tmp_path / path.name)
