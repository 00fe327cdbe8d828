"""Divides a match into buckets that are small enough for the processor's cache, and whose sizes reveal nothing."""

import hashlib
import math
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from ninefold.errors import TemporaryError
from ninefold.psi.vole import okvs
from ninefold.psi.vole.blocks import Blocks, Hash, derive_key

BUCKET_IDS = 1 << 16
STATISTICAL_BITS = 42
"""Four things could go wrong by chance: an overflow at either party, the store, and a false match."""


class Buckets:
    """All that follows from the two counts, and so is the same at both parties."""

    def __init__(self, lead_ids: int, partner_ids: int) -> None:
        self.count = max(1, -(-max(lead_ids, partner_ids) // BUCKET_IDS))
        self._security = STATISTICAL_BITS + math.log2(self.count)
        self.entries = okvs.size(self._capacity(lead_ids), self._security)
        self.tags = self._capacity(partner_ids)
        self.tag_bytes = max(8, -(-(STATISTICAL_BITS + (lead_ids * self.tags * self.count).bit_length()) // 8))

    def divide(self, ids: Sequence[str], seed: bytes) -> Iterator[tuple[NDArray[np.intp], Blocks]]:
        """For each bucket, the indices of its IDs and their 128-bit keys."""
        salted, keys = hashlib.sha256(derive_key("key", seed)), bytearray()
        for one in ids:
            digest = salted.copy()
            digest.update(one.encode())
            keys += digest.digest()[:16]
        blocks = np.frombuffer(keys, np.uint64).reshape(len(ids), 2)
        numbers = (Hash(derive_key("bucket", seed))(blocks)[:, 0] % self.count).astype(np.uint32)
        sizes = np.bincount(numbers, minlength=self.count)
        if sizes.max() > self._capacity(len(ids)):
            raise TemporaryError("a bucket overflowed, by a chance of one in a trillion")
        order = np.argsort(numbers.astype(np.min_scalar_type(self.count)), kind="stable")
        for indices in np.split(order, np.cumsum(sizes)[:-1]):
            yield indices, blocks.take(indices, axis=0)

    def _capacity(self, ids: int) -> int:
        """By Bernstein's inequality."""
        mean, exponent = ids / self.count, self._security * math.log(2)
        return min(ids, math.ceil(mean + math.sqrt(2 * mean * exponent) + 2 * exponent / 3))
