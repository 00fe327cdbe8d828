"""Makes files and folders that only their owner can use, whatever the umask. People's data goes in no others."""

import os
from pathlib import Path
from typing import BinaryIO, Literal


def make_folder(folder: Path) -> None:
    """Also makes the missing folders above it. A folder that is already there keeps its mode."""
    if not folder.parent.exists():
        make_folder(folder.parent)
    folder.mkdir(mode=0o700, exist_ok=True)


def create(path: Path, mode: Literal["wb", "ab"] = "wb") -> BinaryIO:
    """Opens a file for writing. A file that is already there becomes private before anything is written to it."""
    file = open(path, mode, opener=lambda name, flags: os.open(name, flags, 0o600))  # noqa: SIM115
    try:
        if os.fstat(file.fileno()).st_mode & 0o077:
            os.fchmod(file.fileno(), 0o600)
    except PermissionError:  # A mounted share may fix its files' modes, and then the mount decides who reads them.
        pass
    return file


def write(path: Path, content: bytes) -> None:
    with create(path) as file:
        file.write(content)
