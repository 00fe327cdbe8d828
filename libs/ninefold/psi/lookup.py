"""Looks IDs up in a set that stays the same, by the oblivious function 2HashDH (Jarecki, Kiayias and Krawczyk, 2014).

An ID's tag is a hash of the ID and of k·H(ID), where only the partner has k. The lead has the tags of the partner's
set. For one of its own it sends r·H(ID) with a fresh r, gets k·r·H(ID), and divides by r. The partner sees random
points, and the lead can make no tag without asking.
"""

import hashlib
import secrets
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from ninefold.errors import ProtocolError
from ninefold.psi import ristretto
from ninefold.psi.ristretto import POINT_BYTES

TAG_BYTES = 16
TAG = np.dtype(f"S{TAG_BYTES}")
MOST_IDS, PADDED_TO = 1024, 8


def tags(key: bytes, ids: Iterable[bytes]) -> NDArray[np.bytes_]:
    return np.array([_tag(one, ristretto.multiply(key, ristretto.hash_to_group(one))) for one in ids], TAG)


def answer(key: bytes, points: bytes, sender: str) -> bytes:
    return b"".join(_multiplied([key] * count(points, sender), points, sender))


def count(points: bytes, sender: str) -> int:
    if not 0 < len(points) <= MOST_IDS * POINT_BYTES or len(points) % (PADDED_TO * POINT_BYTES):
        raise ProtocolError(f"{sender} sent {len(points):,} bytes, which is no batch of blinded IDs.")
    return len(points) // POINT_BYTES


class Question:
    """Some blinded IDs. The same question may go to any number of partners."""

    def __init__(self, ids: list[bytes]) -> None:
        self._ids = ids
        padded = [*ids, *(secrets.token_bytes(32) for _ in range(-len(ids) % PADDED_TO))]
        self._blinds = [ristretto.random_scalar() for _ in padded]
        self.points = b"".join(map(ristretto.multiply, self._blinds, map(ristretto.hash_to_group, padded)))

    def tags(self, answered: bytes, sender: str) -> NDArray[np.bytes_]:
        if len(answered) != len(self.points):
            raise ProtocolError(f"{sender} sent {len(answered):,} bytes where {len(self.points):,} were due.")
        products = _multiplied(list(map(ristretto.invert, self._blinds[: len(self._ids)])), answered, sender)
        return np.array(list(map(_tag, self._ids, products)), TAG)


def _multiplied(scalars: list[bytes], points: bytes, sender: str) -> list[bytes]:
    try:
        return [
            ristretto.multiply(k, points[at * POINT_BYTES : (at + 1) * POINT_BYTES]) for at, k in enumerate(scalars)
        ]
    except ValueError:
        raise ProtocolError(f"{sender} sent a blinded ID that is not a point of the group.") from None


def _tag(text: bytes, product: bytes) -> bytes:
    return hashlib.sha256(b"ninefold lookup tag 1" + product + text).digest()[:TAG_BYTES]
