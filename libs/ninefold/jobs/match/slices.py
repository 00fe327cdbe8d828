"""Cuts windows into slices of time that all parties can name without knowing each other's times.

Slice n of level l holds the ticks from n·2^l up to (n + 1)·2^l. Windows of one length are all cut into the same number
of slices at each level, wherever they lie: the uniform range cover of Kiayias et al., CCS 2013.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ninefold.jobs.match.alignment import Integers


class Slices(NamedTuple):
    """Some slices of one level."""

    rows: Integers
    """The index of the time whose window each slice belongs to."""
    numbers: Integers


def widths(window: int, tick: int) -> list[int]:
    """The most slices that one window has at each level. Its arguments are in microseconds."""
    first, *rest = _digits(window // tick) or [0]
    return [first + 1, *rest]


def cover(times: Integers, window: int, tick: int) -> Iterator[Slices]:
    """Yields each level's slices. Those of a time hold exactly the ticks of its window, once each."""
    rows, ends = np.arange(len(times)), times // tick + 1
    starts = ends - window // tick
    longer = np.flatnonzero((starts - 1) * tick >= times - window)  # these windows hold one more tick
    for level, digit in enumerate(_digits(window // tick) or [0]):
        odd = (starts & 1).astype(np.bool_)
        if digit == 1:  # exactly one end is not on a boundary of the next level
            numbers = [np.where(odd, starts, ends - 1)]
        else:  # both ends are, or neither is
            numbers = [starts, np.where(odd, ends - 1, starts + 1)][:digit]
        if level == 0:
            yield Slices(np.concatenate([*[rows] * digit, longer]), np.concatenate([*numbers, starts[longer] - 1]))
        else:
            yield Slices(np.tile(rows, digit), np.concatenate(numbers))
        starts, ends = (starts + digit) >> 1, ends >> 1


def _digits(ticks: int) -> list[int]:
    """Writes a number in base two with the digits 1 and 2, the lowest first."""
    return [1 + ((ticks + 1) >> level & 1) for level in range((ticks + 1).bit_length() - 1)]
