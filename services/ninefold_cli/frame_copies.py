"""Where a home keeps its copies of data frames: a folder for each data set, and a new file each time."""

import hashlib
import re
import time
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ninefold.party.home import Home


def new_path(home: "Home", name: str) -> Path:
    """The file has the words of the data set's name, since errors call a table by its file."""
    stem = "-".join([*re.findall(r"[^\W_]+", name[:50]), str(time.time_ns())])
    return folder_of(home, name) / f"{stem}.parquet"


def folder_of(home: "Home", name: str) -> Path:
    return home.tables_folder / hashlib.sha256(name.encode()).hexdigest()[:16]


def all_of(home: "Home") -> list[Path]:
    """Includes the drafts that a crash has left."""
    return [path for path in home.tables_folder.glob("*/*") if is_one(home, path)]


def is_one(home: "Home", path: Path) -> bool:
    return path.parent.parent == home.tables_folder and re.fullmatch(r"(.+-)?\d{19}", path.stem) is not None
