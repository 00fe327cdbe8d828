"""Looks into folders in which running services add and delete files."""

import contextlib
import os
from pathlib import Path


def open_to_others(folder):
    """The files and folders below this one that anyone but their owner may use."""
    return [path for path in folder.rglob("*") if path.lstat().st_mode & 0o077]


def files_under(folder):
    """A folder that is deleted during the walk is passed over, where `Path.rglob` would fail."""
    return [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]


def read_each(files, read=Path.read_bytes):
    """By file, for those that are still there."""
    found = {}
    for file in files:
        with contextlib.suppress(FileNotFoundError):
            found[file] = read(file)
    return found
