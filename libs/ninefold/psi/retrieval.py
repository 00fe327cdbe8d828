"""Private keyword search (Freedman, Ishai, Pinkas and Reingold, TCC 2005), which is also called labelled PSI.

The partner has a 32-bit value for each of its keys, and the lead learns the values of the keys that it has too. For
each key, the partner sends the output of an oblivious function. 96 bits of it are a tag, and the rest mask the value.

A key is a block, and a party's keys are distinct. The messages' sizes follow from the most keys that each may have.
"""

from collections.abc import AsyncIterator, Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ninefold.crypto.cmac import BLOCK_BYTES, Blocks
from ninefold.psi.sizes import Sizes
from ninefold.psi.slots import NONE, Indices
from ninefold.psi.vole import tags
from ninefold.psi.vole.blocks import Hash
from ninefold.psi.vole.buckets import Buckets, Outputs
from ninefold.psi.vole.oprf import receive_seed, send_seed
from ninefold.stage.channel import Channel, Peer

KEYS_AT_ONCE = 1 << 20


class Oprf(NamedTuple):
    """The roles of an oblivious pseudorandom function. Each yields the outputs for its keys, a bucket at a time."""

    lead: Callable[[Channel, Peer, pa.Array, Buckets], AsyncIterator[Outputs]]
    partner: Callable[[Channel, Peer, pa.Array, Buckets], AsyncIterator[Outputs]]


async def lead(channel: Channel, partner: Peer, oprf: Oprf, keys: Blocks, most: Sizes) -> Indices:
    """Learns the value of each of its keys, or NONE where the partner lacks the key."""
    values = np.full(len(keys), NONE)
    for lot, texts, buckets in _lots(keys, most, await send_seed(channel, partner)):
        for indices, own in [outputs async for outputs in oprf.lead(channel, partner, texts, buckets)]:
            theirs = await tags.receive(channel, partner, buckets.tags, BLOCK_BYTES)
            masks, masked = _split_off_values(own), _split_off_values(theirs)
            own_at, their_at = tags.equal(own, theirs)
            values[lot[indices[own_at]]] = masks[own_at] ^ masked[their_at]
    return values


async def partner(channel: Channel, lead: Peer, oprf: Oprf, keys: Blocks, values: Indices, most: Sizes) -> None:
    """The partner learns nothing here. It answers once the lead has sent all, so that both never wait to send."""
    for lot, texts, buckets in _lots(keys, most, await receive_seed(channel, lead)):
        for indices, own in [outputs async for outputs in oprf.partner(channel, lead, texts, buckets)]:
            own.view(np.uint32)[:, -1] ^= values[lot[indices]].astype(np.uint32)
            await tags.send(channel, lead, own, buckets.tags, BLOCK_BYTES)


def _lots(keys: Blocks, most: Sizes, seed: bytes) -> Iterator[tuple[Indices, pa.Array, Buckets]]:
    """Divides the keys by a hash, so that the function's working memory is bounded. Yields their indices first."""
    count = -(-max(most.lead, most.partner) // KEYS_AT_ONCE)
    numbers = Hash(seed)(keys)[:, 0] % count if count > 1 else np.zeros(len(keys), np.uint8)
    for number in range(count):
        lot = np.flatnonzero(numbers == number)
        cells = pa.py_buffer(keys.take(lot, axis=0))
        texts = pa.Array.from_buffers(pa.binary(BLOCK_BYTES), len(lot), [None, cells])
        yield lot, texts.cast(pa.binary()), Buckets(most._replace(parts=count))


def _split_off_values(blocks: Blocks) -> Indices:
    """Returns the last 32 bits of each block, and clears them."""
    last = blocks.view(np.uint32)[:, -1]
    values, last[:] = last.astype(np.int64), 0
    return values
