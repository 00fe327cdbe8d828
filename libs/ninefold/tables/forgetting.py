"""Finds people by the hashes of their IDs: those that a party has forgotten, and those that a model was trained on."""

import contextlib
import hashlib
import secrets
from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ninefold.errors import InputError, NinefoldError
from ninefold.spec.table import TableOptions
from ninefold.storage.base import Storage
from ninefold.tables.hashing import Hashes, hash_text
from ninefold.tables.ids import read_ids
from ninefold.tables.keys import key_of
from ninefold.tables.origin import Origin
from ninefold.tables.values.text import Column, null_where

_MAGIC = b"ninefold people 1\n"
_BYTES_AT_ONCE, _HELD_AT_ONCE = 8 << 20, 1 << 26
_ORIGIN = Origin("the table")


def hashes_by_kind(ids: Mapping[str, Column], options: TableOptions) -> Iterator[Hashes]:
    """Yields the hashes of the rows' keys, for each kind of ID. `ids` holds the ID columns as text."""
    for kind, names in options.id_kinds.items():
        if set(names) <= set(ids):
            with contextlib.suppress(InputError):  # a kind that no job can match on
                yield hash_text(_key(kind, {name: ids[name] for name in names}, options))


def _key(kind: str, parts: dict[str, Column], options: TableOptions) -> Column:
    """A local phone number of no known region has no key, and must not hide the numbers beside it."""
    if kind == "phone" and len(parts) == 1 and options.region is None:
        parts = {name: null_where(pc.invert(pc.match_substring(ids, "+")), ids) for name, ids in parts.items()}
    return key_of(kind, parts, options, _ORIGIN)


def rows_of(people: Hashes, ids: Mapping[str, Column], options: TableOptions, rows: int) -> NDArray[np.bool_]:
    found = np.zeros(rows, np.bool_)
    for hashes in hashes_by_kind(ids, options):
        found |= np.isin(hashes, people)
    return found


def typed_hashes(typed: list[str], regions: Iterable[str | None]) -> tuple[NDArray[np.int64], Hashes]:
    """Hashes IDs that a person has typed, as every kind of ID that each could be. Returns their positions too."""
    ids = read_ids(pa.chunked_array([typed], pa.string()), "ID", TableOptions(), Origin("the list"))
    keys = [ids, _key("email", {"ID": null_where(pc.invert(pc.match_substring(ids, "@")), ids)}, TableOptions())]
    for region in {None, *regions}:
        with contextlib.suppress(InputError):
            keys.append(_key("phone", {"ID": ids}, TableOptions(region=region)))
    positions = [np.flatnonzero(key.is_valid().to_numpy(False)) for key in keys]
    return np.concatenate(positions), np.concatenate([hash_text(key.drop_null()) for key in keys])


def as_typed(typed: list[str], regions: Iterable[str | None]) -> Hashes:
    return np.unique(typed_hashes(typed, regions)[1])


def once_each(people: Iterable[Hashes]) -> Iterator[Hashes]:
    """Drops repeated hashes, as long as the repeats come within 67 million of each other."""
    held = [np.zeros(0, np.uint64)]
    for some in people:
        held.append(some)
        if sum(map(len, held)) >= _HELD_AT_ONCE:
            yield _distinct(held)
            del held[1:]
    yield _distinct(held)


def _distinct(parts: list[Hashes]) -> Hashes:
    (hashes := np.concatenate(parts)).sort()
    return np.append(hashes[:1], hashes[1:][hashes[1:] != hashes[:-1]])


def save(storage: Storage, path: str, people: Iterable[Hashes]) -> None:
    with storage.create(path) as file:
        file.write(_MAGIC)
        for some in people:
            file.write(some.astype("<u8").tobytes())


def load(storage: Storage, path: str) -> Iterator[Hashes]:
    with storage.open(path) as file:
        if file.read(len(_MAGIC)) != _MAGIC:
            raise NinefoldError(f"{path} was stored by a later release of Ninefold. Upgrade.")
        while block := file.read(_BYTES_AT_ONCE):
            yield np.frombuffer(block, "<u8")


def add_forgotten(storage: Storage, data_set: str | None, people: Hashes) -> None:
    """Forgets people in one data set, or in all. Each call adds a file, so that two calls at once lose nobody."""
    if len(new := np.setdiff1d(people, forgotten(storage, data_set))):
        save(storage, f"{_folder(data_set)}/{secrets.token_hex(8)}", [new])


def forgotten(storage: Storage, data_set: str | None) -> Hashes:
    return _all_in(storage, *{_folder(None), _folder(data_set)})


def note_unfound(storage: Storage, data_set: str | None, missed: Hashes, found: Hashes) -> None:
    """Keeps apart the IDs that were never found, so that repeating a mistyped one is not taken for a success."""
    before = _all_in(storage, folder := _unfound_folder(data_set))
    if not np.array_equal(now := np.setdiff1d(np.union1d(before, missed), found), before):
        save(storage, f"{folder}/people", [now])


def found_and_forgotten(storage: Storage, data_set: str | None) -> Hashes:
    """Those of one data set's own list, or with None those of the list for all."""
    return np.setdiff1d(_all_in(storage, _folder(data_set)), _all_in(storage, _unfound_folder(data_set)))


def _all_in(storage: Storage, *folders: str) -> Hashes:
    paths = (path for folder in folders for path in storage.files(folder))
    return np.concatenate([np.zeros(0, np.uint64), *(some for path in paths for some in load(storage, path))])


def _unfound_folder(data_set: str | None) -> str:
    return f"{_folder(data_set)}-unfound"


def _folder(data_set: str | None) -> str:
    return f"forgotten/{'everywhere' if data_set is None else hashlib.sha256(data_set.encode()).hexdigest()[:32]}"
