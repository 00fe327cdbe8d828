"""Puts a partner's rows in the order of their tags, without holding them all. That order tells nothing of the IDs."""

import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from ninefold.errors import ProtocolError
from ninefold.jobs.match import spill
from ninefold.jobs.match.spill import Extent
from ninefold.psi import lookup
from ninefold.stage.channel import Peer
from ninefold.storage.base import Storage
from ninefold.tables.snapshot import TAG


class Tagged(BaseModel):
    ranges: list[Extent]


def divide(storage: Storage, path: str, rows: pa.Table, tags: list[bytes], size: int, ranges: int) -> Tagged:
    """Adds the column TAG, whose cells have `size` bytes, and stores the rows by equal ranges of it."""
    column = pa.array(tags, pa.binary(size))
    numbers = np.frombuffer(b"".join(tag[:4] for tag in tags), ">u4").astype(np.int64) * ranges >> 32
    order = np.argsort(numbers, kind="stable")
    table, bounds = rows.append_column(TAG, column).take(order), numbers[order].searchsorted(np.arange(ranges + 1))
    with spill.writer(storage, path) as file:
        return Tagged(ranges=[file.add(table[start:stop]) for start, stop in itertools.pairwise(bounds)])


def in_order(storage: Storage, tagged: list[Tagged]) -> Iterator[pa.Table]:
    """Yields one range at a time. Rows of one tag keep the order of the user's table."""
    for pieces in zip(*(one.ranges for one in tagged), strict=True):
        yield spill.load(storage, pieces).sort_by([(TAG, "ascending"), ("positions", "ascending")])


def require_order(tags: bytes, partner: Peer) -> None:
    values = np.frombuffer(tags, lookup.TAG)
    if not (values[1:] > values[:-1]).all():
        raise ProtocolError(f"{partner.party} sent tags that are not in order.")
