"""The partner's list of tags for one bucket: padded, sorted, and searched by the lead."""

import numpy as np
from numpy.typing import NDArray

from ninefold.crypto.cmac import BLOCK_BYTES, Blocks
from ninefold.errors import ProtocolError
from ninefold.psi.slots import Indices, receive_tags
from ninefold.psi.vole.blocks import random_blocks
from ninefold.sorting import ascending
from ninefold.stage.channel import Channel, Peer
from ninefold.v1.psi_pb2 import Tags


async def send(channel: Channel, lead: Peer, tags: Blocks, count: int, width: int) -> Indices:
    """Sends the first `width` bytes of `count` tags, of which random ones follow the given. Returns their order."""
    padded = np.concatenate([tags, random_blocks(count - len(tags))])
    order = ascending(padded[:, 0])  # which is as secret as a shuffle, and which the lead can search
    cut = np.ndarray(count, f"V{width}", padded.take(order, axis=0), 0, (BLOCK_BYTES,))
    await channel.send(lead, Tags(tags=cut.tobytes()))
    return order


async def receive(channel: Channel, partner: Peer, count: int, width: int) -> Blocks:
    raw, kind = await receive_tags(channel, partner, count * width), f"V{width}"
    tags = np.zeros((count, 2), np.uint64)
    np.ndarray(count, kind, tags, 0, (BLOCK_BYTES,))[:] = np.frombuffer(raw, kind)
    if (tags[1:, 0] < tags[:-1, 0]).any():
        raise ProtocolError(f"{partner.party} sent its tags out of order.")
    return tags


def equal(ours: Blocks, theirs: Blocks) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Returns the indices of equal tags in both arrays. `theirs` are sorted by their first words, which may repeat."""
    own = ascending(ours[:, 0])
    at, found = np.searchsorted(theirs[:, 0], ours[own, 0]), [np.zeros((2, 0), np.intp)]
    while (inside := at < len(theirs)).any():
        own, at = own[inside], at[inside]
        first, second = (ours.take(own, axis=0) == theirs.take(at, axis=0)).T
        equal, again = np.flatnonzero(first & second), np.flatnonzero(first & ~second)
        found.append(np.stack([own[equal], at[equal]]))
        own, at = own[again], at[again] + 1
    own_at, their_at = np.hstack(found)
    return own_at, their_at
