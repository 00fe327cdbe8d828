"""In a file with `event`, one row of each key is the event. The others follow it: they are its labels and its repeats.

Under a level that hides labels, followers are not matched, since a partner sees how many rows each person has. A label
may have another ID than its event, or none, so the choice is made over the whole table. It holds a few numbers for
each row in memory, as the replay of the file does afterwards.
"""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ninefold.jobs.online.events.label_buffer import are_bare
from ninefold.tables.hashing import hash_text


class Followers:
    reason = "label_or_repeat"

    def describe(self, snapshot: pa.Table) -> pa.Table:
        keyed = snapshot["events"].is_valid().to_numpy()
        names, bare = hash_text(snapshot["events"]), are_bare(snapshot, keyed)
        return pa.table({"names": names, "times": snapshot["times"], "keyed": keyed, "bare": bare})

    def choose(self, described: pa.Table) -> NDArray[np.bool_]:
        """A key's event is its earliest row that is not bare. Rows without a time come last."""
        names, times, keyed, bare = (described[name].to_numpy() for name in ("names", "times", "keyed", "bare"))
        candidates = np.flatnonzero(keyed & ~bare)
        candidates = candidates[np.argsort(times[candidates], kind="stable")]
        followers: NDArray[np.bool_] = keyed.copy()
        followers[candidates[np.unique(names[candidates], return_index=True)[1]]] = False
        return followers
