"""Numbered keys from one secret, any of which can be destroyed alone.

It is the tree of Goldreich, Goldwasser and Micali (1986) on HMAC-SHA-256, used as a puncturable pseudorandom function:
a node's key gives those of its two children, and the leaves are the numbered keys. Destroying a leaf replaces the
stored node above it by the siblings of the path between the two. Those give every other leaf, and not that one.
"""

import hmac
import secrets
import struct
from typing import Self, cast

from ninefold.errors import NinefoldError

NUMBER_BYTES = 5
_MAGIC = b"ninefold key tree 1\n"
_NODE = struct.Struct("<Q32s")
_ROOT, _FIRST_LEAF = 1, 1 << (8 * NUMBER_BYTES)
"""The children of node n are 2n and 2n + 1."""


class KeyTree:
    def __init__(self, nodes: dict[int, bytes]) -> None:
        self._nodes = nodes
        self._latest: dict[int, tuple[int, bytes | None]] = {}
        """The node last derived at each depth. With it, keys in a row cost two hashes each."""

    @classmethod
    def new(cls) -> Self:
        return cls({_ROOT: secrets.token_bytes(32)})

    @classmethod
    def read(cls, stored: bytes) -> Self:
        if not stored.startswith(_MAGIC):
            raise NinefoldError("A stream's keys were stored by a later release of Ninefold. Upgrade.")
        return cls(dict(_NODE.iter_unpack(stored[len(_MAGIC) :])))

    def stored(self) -> bytes:
        return _MAGIC + b"".join(_NODE.pack(*node) for node in self._nodes.items())

    def key(self, number: int) -> bytes | None:
        """Returns None for a key that has been destroyed."""
        return self._derive(_FIRST_LEAF + number)

    def destroy(self, number: int) -> None:
        if self.key(number) is None:
            return
        node = _FIRST_LEAF + number
        while node not in self._nodes:
            self._nodes[node ^ 1] = cast(bytes, self._derive(node ^ 1))
            node >>= 1
        del self._nodes[node]
        self._latest.clear()

    def _derive(self, node: int) -> bytes | None:
        if node in self._nodes or node == _ROOT:
            return self._nodes.get(node)
        latest, key = self._latest.get(depth := node.bit_length(), (0, None))
        if latest != node:
            parent = self._derive(node >> 1)
            key = parent and hmac.digest(parent, bytes([node & 1]), "sha256")
            self._latest[depth] = node, key
        return key
