"""Encrypts each posted event under a key of its own, so that destroying the key erases the event from any bus.

    2 | the ID of its writer's key tree | its number in that tree | the event under AES-256-GCM-SIV

Each process that posts makes its own tree, and stores it once. Erasing rewrites that file, and never has to stop a
writer, whose later keys stay in the tree.
"""

import asyncio
import contextlib
import itertools
import secrets
from collections.abc import Sequence

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCMSIV

from ninefold.crypto.key_tree import NUMBER_BYTES, KeyTree
from ninefold.storage.base import Storage

_SHARED_KEY, _OWN_KEY = b"\x01", b"\x02"
"""An event's first byte. In the first format, all events of a stream have one key, which cannot be destroyed."""
_TREE_ID_BYTES, _NONCE_BYTES = 8, 12
_TREE_ID = slice(1, 1 + _TREE_ID_BYTES)
_NUMBER = slice(_TREE_ID.stop, _TREE_ID.stop + NUMBER_BYTES)
_NONCE = bytes(_NONCE_BYTES)
"""No key is used twice."""


class EventSeals:
    def __init__(self, storage: Storage, folder: str, shared_key: bytes) -> None:
        self._storage, self._folder, self._shared = storage, folder, AESGCMSIV(shared_key)
        self._trees: dict[bytes, KeyTree] = {}
        self._own: tuple[bytes, KeyTree] | None = None
        self._making, self._numbers = asyncio.Lock(), itertools.count()

    async def seal(self, events: Sequence[bytes]) -> list[bytes]:
        async with self._making:
            if self._own is None:
                made = secrets.token_bytes(_TREE_ID_BYTES), KeyTree.new()
                await asyncio.to_thread(self._save, *made)
                self._own = made
        (tree_id, tree), sealed = self._own, []
        for event, number in zip(events, self._numbers, strict=False):
            header, key = _OWN_KEY + tree_id + number.to_bytes(NUMBER_BYTES), tree.key(number)
            assert key is not None
            sealed.append(header + AESGCMSIV(key).encrypt(_NONCE, event, header))
        return sealed

    async def open(self, sealed: Sequence[bytes]) -> list[bytes | None]:
        """An erased event opens as None, and a message that this party did not seal as empty."""
        for tree_id in _tree_ids(sealed) - self._trees.keys():
            with contextlib.suppress(FileNotFoundError):
                self._trees[tree_id] = await asyncio.to_thread(self._load, tree_id)
        return [self._opened(one) if one else None for one in sealed]

    async def destroy_keys(self, sealed: Sequence[bytes]) -> int:
        """Returns how many of these events had a key of their own."""
        own = [one for one in sealed if one.startswith(_OWN_KEY)]
        trees = {tree_id: await asyncio.to_thread(self._load, tree_id) for tree_id in _tree_ids(own)}
        for one in own:
            trees[one[_TREE_ID]].destroy(int.from_bytes(one[_NUMBER]))
        for tree_id, tree in trees.items():
            await asyncio.to_thread(self._save, tree_id, tree)
        self._trees |= trees
        return len(own)

    def _opened(self, sealed: bytes) -> bytes | None:
        with contextlib.suppress(InvalidTag, ValueError):
            if sealed.startswith(_SHARED_KEY):
                return self._shared.decrypt(sealed[1 : 1 + _NONCE_BYTES], sealed[1 + _NONCE_BYTES :], _SHARED_KEY)
            if tree := self._trees.get(sealed[_TREE_ID]):
                key = tree.key(int.from_bytes(sealed[_NUMBER]))
                return key and AESGCMSIV(key).decrypt(_NONCE, sealed[_NUMBER.stop :], sealed[: _NUMBER.stop])
        return b""

    def _load(self, tree_id: bytes) -> KeyTree:
        with self._storage.open(f"{self._folder}/{tree_id.hex()}") as file:
            return KeyTree.read(file.read())

    def _save(self, tree_id: bytes, tree: KeyTree) -> None:
        with self._storage.create(f"{self._folder}/{tree_id.hex()}") as file:
            file.write(tree.stored())


def _tree_ids(sealed: Sequence[bytes]) -> set[bytes]:
    return {one[_TREE_ID] for one in sealed if one.startswith(_OWN_KEY) and len(one) > _NUMBER.stop}
