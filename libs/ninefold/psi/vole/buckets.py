"""Divides a part into buckets that are small enough for the processor's cache, and whose sizes reveal nothing."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ninefold.crypto.cmac import Blocks, cmac
from ninefold.errors import TemporaryError
from ninefold.psi.sizes import Sizes, capacity, security, tag_bytes
from ninefold.psi.vole import okvs
from ninefold.psi.vole.blocks import SECRETS_A_KEY, Hash, derive_key, hash_in_groups
from ninefold.tables.values.text import characters

BUCKET_IDS = 1 << 16


class Outputs(NamedTuple):
    """What an oblivious function gives for the keys of one bucket."""

    indices: NDArray[np.intp]
    blocks: Blocks


class Bucket(NamedTuple):
    seed: bytes
    indices: NDArray[np.intp]
    """The indices of the bucket's IDs."""
    keys: Blocks
    """A block that stands for each of those IDs."""
    groups: NDArray[np.intp]
    """Where each run of IDs that share a key for their tags starts, and where the last ends."""

    def values(self) -> Blocks:
        return Hash(derive_key("value", self.seed))(self.keys)

    def tags(self, decoded: Blocks) -> Blocks:
        return hash_in_groups(derive_key("tag", self.seed), decoded, self.groups)


class Buckets:
    """The buckets' dimensions follow from the sizes alone, and so are the same at both parties."""

    def __init__(self, sizes: Sizes) -> None:
        self.count = max(1, -(-max(sizes.lead, sizes.partner) // (BUCKET_IDS * sizes.parts)))
        in_all = self.count * sizes.parts
        self.keys, self.tags = capacity(sizes.lead, in_all), capacity(sizes.partner, in_all)
        """The most IDs that one bucket holds at the lead, and at the partner."""
        self.entries = okvs.size(self.keys, security(in_all))
        self.tag_bytes = max(8, tag_bytes(sizes.lead * self.tags * in_all))
        self._groups = max(1, -(-self.tags // SECRETS_A_KEY))

    def divide(self, ids: pa.Array, seed: bytes, most: int) -> Iterator[Bucket]:
        keys, groups = cmac(derive_key("key", seed), *characters(ids)), self.count * self._groups
        numbers = (Hash(derive_key("bucket", seed))(keys)[:, 0] % groups).astype(np.min_scalar_type(groups))
        bounds = np.append(0, np.bincount(numbers, minlength=groups).cumsum())
        if np.diff(bounds[:: self._groups]).max() > most:
            raise TemporaryError("a bucket overflowed, by a chance of one in a trillion")
        order = np.argsort(numbers, kind="stable")
        for number, (first, last) in enumerate(itertools.pairwise(range(0, groups + 1, self._groups))):
            indices, own_seed = order[bounds[first] : bounds[last]], derive_key("bucket", seed, number.to_bytes(4))
            yield Bucket(own_seed, indices, keys.take(indices, axis=0), bounds[first : last + 1] - bounds[first])
