"""Arrays in nameless files, of which the kernel keeps in memory only what is in use and what it has room for."""

import math
import mmap
import os
import tempfile
import time
import weakref
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ninefold.storage.base import noticing_full_disk

RESIDENT_BYTES = 2560 << 20
"""Beyond this, `trim` hands pages back."""
_TOO_SOON = 2.0


class _Mapped:
    maps: ClassVar[tuple[weakref.WeakSet[mmap.mmap], ...]] = weakref.WeakSet(), weakref.WeakSet()
    """Those that are read at random, and those that are gone through in order."""
    allowed, emptied_at = RESIDENT_BYTES, -math.inf


def scratch(shape: int | tuple[int, ...], dtype: DTypeLike, *, in_order: bool = False) -> NDArray[Any]:
    """Makes an array of zeros. Its room on the disk is claimed now, since a full disk would later end the process."""
    if not (size := int(np.prod(shape)) * np.dtype(dtype).itemsize):
        return np.zeros(shape, dtype)
    with noticing_full_disk(tempfile.gettempdir()), tempfile.TemporaryFile() as file:
        os.posix_fallocate(file.fileno(), 0, size)
        _Mapped.maps[in_order].add(memory := mmap.mmap(file.fileno(), size))
    return np.frombuffer(memory, dtype).reshape(shape)


def trim() -> None:
    """Nothing is lost: the pages stay in the kernel's cache, or are read again.

    If those that are read at random come straight back, handing them over only costs time, so more are allowed.
    """
    at_random, in_order = _Mapped.maps
    if _resident() > _Mapped.allowed:
        _hand_back(in_order)
        if _resident() > 0.95 * _Mapped.allowed:
            _hand_back(at_random)
            _Mapped.allowed *= 2 if time.monotonic() < _Mapped.emptied_at + _TOO_SOON else 1
            _Mapped.emptied_at = time.monotonic()


def _hand_back(maps: Iterable[mmap.mmap]) -> None:
    for memory in list(maps):
        memory.madvise(mmap.MADV_DONTNEED)


def _resident() -> int:
    try:
        return int(Path("/proc/self/statm").read_text().split()[2]) * mmap.PAGESIZE
    except OSError:
        return 0
