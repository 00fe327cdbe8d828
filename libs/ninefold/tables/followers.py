"""In a file with `event`, one row of each key is the event. The others follow it: they are its labels and its repeats.

Under a level that hides labels, followers are not matched, since a partner sees how many rows each person has.
"""

import numpy as np
from numpy.typing import NDArray

from ninefold.tables.hashing import Hashes

FOLLOWER = "follower"
"""The column of the lead's snapshot that marks them. Only such a job's snapshot has it."""

Marks = NDArray[np.bool_]


def find_followers(names: Hashes, times: NDArray[np.float64], *, keyed: Marks, bare: Marks) -> Marks:
    """Takes rows in the file's order. A key's event is its earliest row that is not bare. Untimed rows come last."""
    candidates = np.flatnonzero(keyed & ~bare)
    candidates = candidates[np.argsort(times[candidates], kind="stable")]
    followers = keyed.copy()
    followers[candidates[np.unique(names[candidates], return_index=True)[1]]] = False
    return followers
