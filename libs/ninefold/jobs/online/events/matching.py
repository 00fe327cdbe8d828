"""Matches a stream's people as they arrive. A person's row index at a partner is the rank of their tag there.

The stage `match` has left a partner its key, and the lead each partner's tags, beside the path in `Outcome.rows`.
"""

import shutil
import tempfile
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ninefold.psi import lookup
from ninefold.stage import caps
from ninefold.stage.channel import Peer
from ninefold.stage.context import StageContext
from ninefold.tables.directory import Directory, mapped
from ninefold.tables.snapshot import NO_ROW_INDEX, ROW_INDEX, SnapshotFile, key_path
from ninefold.v1.psi_pb2 import Blinded

_ROWS_AT_ONCE = 1 << 14

Announce = Callable[[], Awaitable[None]]
"""Has every partner call `Answerer.answer` next."""


def tags_path(rows: str, partner: Peer) -> str:
    return f"{rows}.{partner.party}.tags"


class ByPerson(SnapshotFile):
    """A partner's snapshot in an order that its key does not decide, so that every job fits the same encoder."""

    def __init__(self, snapshot: SnapshotFile) -> None:
        vars(self).update(vars(snapshot))
        people = [table["people"].to_numpy() for _, table in snapshot.tables(["people"], 0, snapshot.rows)]
        self._snapshot, self._order = snapshot, np.argsort(np.concatenate(people), kind="stable")

    def tables(self, columns: list[str], start: int, stop: int) -> Iterator[tuple[slice, pa.Table]]:
        directory = Directory(self._snapshot, columns)
        for first in range(start, stop, _ROWS_AT_ONCE):
            indices = slice(first, min(first + _ROWS_AT_ONCE, stop))
            yield (
                indices,
                directory.take(self._order[indices]).select([name for name in columns if name in self.columns]),
            )


class Answerer:
    """A partner's side of the look-ups."""

    def __init__(self, context: StageContext) -> None:
        self._context = context
        with context.storage.open(key_path(str(context.earlier["match"].rows))) as file:
            self._key = file.read()

    async def answer(self) -> None:
        context = self._context
        points = (await context.channel.receive(context.lead, Blinded)).points
        await caps.charge(context, context.lead, lookup.count(points, context.lead.party), padding=lookup.PADDED_TO - 1)
        await context.channel.send(context.lead, Blinded(points=lookup.answer(self._key, points, context.lead.party)))


class Asker:
    """The lead's side of the look-ups. It remembers the answers for the people who were last seen."""

    def __init__(self, context: StageContext, announce: Announce, memory: int) -> None:
        self.asked = 0
        self._context, self._announce, self._memory = context, announce, memory
        self._tags = {partner: self._load(partner) for partner in context.partners}
        self._known: OrderedDict[int, tuple[int, ...]] = OrderedDict()
        self._nowhere = (NO_ROW_INDEX,) * len(self._tags)
        self.columns = [ROW_INDEX + partner.party for partner in context.partners]

    def remember(self, events: pa.Table) -> None:
        if self.columns:
            indices = zip(*(events[name].to_pylist() for name in self.columns), strict=True)
            self._note(dict(zip(events["people"].to_pylist(), indices, strict=True)))

    def recall(self, people: pa.ChunkedArray) -> dict[str, NDArray[np.int64]]:
        """Returns the remembered row indices, and NO_ROW_INDEX for anyone else. It asks the partners nothing."""
        return self._by_column([self._known.get(person, self._nowhere) for person in people.to_pylist()])

    async def row_indices(self, people: pa.ChunkedArray, keys: pa.ChunkedArray) -> dict[str, NDArray[np.int64]]:
        """Returns the people's row indices at each partner, by the name of that partner's column."""
        if not self.columns:
            return {}
        persons = list(zip(people.to_pylist(), keys.cast(pa.binary()).to_pylist(), strict=True))
        found = {person: self._known[person] for person, _ in persons if person in self._known}
        new = list({person: key for person, key in persons if key is not None and person not in found}.items())
        for start in range(0, len(new), lookup.MOST_IDS):
            batch = dict(new[start : start + lookup.MOST_IDS])
            found |= zip(batch, await self._ask(list(batch.values())), strict=True)
        self._note(found)
        return self._by_column([self._nowhere if key is None else found[person] for person, key in persons])

    def _by_column(self, indices: list[tuple[int, ...]]) -> dict[str, NDArray[np.int64]]:
        return dict(zip(self.columns, np.array(indices, np.int64).reshape(-1, len(self.columns)).T, strict=True))

    async def _ask(self, keys: list[bytes]) -> list[tuple[int, ...]]:
        channel, question, found = self._context.channel, lookup.Question(keys), []
        await self._announce()
        for partner in self._tags:
            await channel.send(partner, Blinded(points=question.points))
        for partner, theirs in self._tags.items():
            ours = lookup.tags_of(question.outputs((await channel.receive(partner, Blinded)).points, partner.party))
            ranks = theirs.searchsorted(ours)
            has = ranks < len(theirs)
            has[has] = theirs[ranks[has]] == ours[has]
            found.append(np.where(has, ranks, NO_ROW_INDEX).tolist())
        self.asked += len(keys)
        return [self._nowhere if NO_ROW_INDEX in indices else indices for indices in zip(*found, strict=True)]

    def _note(self, found: dict[int, tuple[int, ...]]) -> None:
        for person, indices in found.items():
            self._known[person] = self._nowhere if indices == self._nowhere else indices
            self._known.move_to_end(person)
        while len(self._known) > self._memory:
            self._known.popitem(last=False)

    def _load(self, partner: Peer) -> NDArray[np.bytes_]:
        path = tags_path(str(self._context.earlier["match"].rows), partner)
        with self._context.storage.open(path) as stored, tempfile.TemporaryFile() as scratch:
            shutil.copyfileobj(stored, scratch)
            return np.frombuffer(mapped(scratch) if scratch.tell() else b"", lookup.TAG)
