"""Arrays in nameless files, of which the kernel keeps in memory only what is in use and what it has room for."""

import contextlib
import mmap
import os
import tempfile
import weakref
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ninefold.storage.base import noticing_full_disk

RESIDENT_BYTES = 2560 << 20
"""Beyond this, `trim` hands pages back."""

_maps: weakref.WeakSet[mmap.mmap] = weakref.WeakSet()


def scratch(shape: int | tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """Of zeros. Its room on the disk is claimed now, since a full disk would later end the process."""
    if not (size := int(np.prod(shape)) * np.dtype(dtype).itemsize):
        return np.zeros(shape, dtype)
    with noticing_full_disk(tempfile.gettempdir()), tempfile.TemporaryFile() as file:
        os.posix_fallocate(file.fileno(), 0, size)
        _maps.add(memory := mmap.mmap(file.fileno(), size))
    return np.frombuffer(memory, dtype).reshape(shape)


def trim() -> None:
    """Nothing is lost: the pages stay in the kernel's cache, or are read again."""
    with contextlib.suppress(OSError):
        if int(Path("/proc/self/statm").read_text().split()[2]) * mmap.PAGESIZE > RESIDENT_BYTES:
            for memory in list(_maps):
                memory.madvise(mmap.MADV_DONTNEED)
