"""Diffie-Hellman matching (Meadows, 1986; Huberman, Franklin and Hogg, 1999), for parties that follow the protocol.

With secrets a and b, an ID x that both hold gives the same point either way round: b·(a·H(x)) = a·(b·H(x)). Under
one secret alone, a point looks random to the other party.

The IDs cross in rounds of one chunk each way, so that both parties compute at once and little is ever in flight.
Every round has all its messages; those of a party that has run out of IDs are empty.
"""

import hashlib
import secrets
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from ninefold.errors import ProtocolError
from ninefold.psi import ristretto
from ninefold.psi.ristretto import POINT_BYTES
from ninefold.v1.psi_pb2 import Blinded, SharedCount, SharedPlaces, Tags
from ninefold.work.channel import Channel, Peer

CHUNK = 4096
STATISTICAL_BITS = 40


async def lead(
    channel: Channel, partner: Peer, ids: Sequence[str], their_count: int, progress: Callable[[float], None]
) -> NDArray[np.int64]:
    """Learns which of its IDs the partner has."""
    secret, order = ristretto.random_scalar(), _shuffle(len(ids))
    width = tag_bytes(len(ids), their_count)

    own_tags, their_tags = bytearray(), bytearray()
    unanswered: int | None = None
    for own, their_size in _rounds(order, their_count, progress):
        await channel.send(partner, Blinded(points=_blind(secret, ids, own)))
        if unanswered is not None:  # The last round's tags: the partner made them while this party was blinding.
            own_tags += await _receive_tags(channel, partner, unanswered * width)
        unanswered = len(own)
        theirs = await channel.receive(partner, Blinded)
        their_tags += _tag(secret, theirs.points, their_size, width, partner)
    if unanswered is not None:
        own_tags += await _receive_tags(channel, partner, unanswered * width)

    _, own_places, their_places = np.intersect1d(
        np.frombuffer(own_tags, f"S{width}"), np.frombuffer(their_tags, f"S{width}"), return_indices=True
    )
    await channel.send(partner, SharedPlaces(places=np.sort(their_places).astype("<u4").tobytes()))
    return np.sort(order[own_places])


async def partner(
    channel: Channel, lead: Peer, ids: Sequence[str], their_count: int, progress: Callable[[float], None]
) -> NDArray[np.int64]:
    """Learns, on the lead's word, which of its IDs the lead has."""
    secret, order = ristretto.random_scalar(), _shuffle(len(ids))
    width = tag_bytes(len(ids), their_count)

    for own, their_size in _rounds(order, their_count, progress):
        await channel.send(lead, Blinded(points=_blind(secret, ids, own)))
        theirs = await channel.receive(lead, Blinded)
        await channel.send(lead, Tags(tags=_tag(secret, theirs.points, their_size, width, lead)))

    shared = await channel.receive(lead, SharedPlaces)
    return np.sort(order[_places(shared, len(ids), their_count, lead)])


async def count_at_lead(
    channel: Channel, partner: Peer, ids: Sequence[str], their_count: int, progress: Callable[[float], None]
) -> int:
    """Learns how many IDs are shared, and not which: its own tags come back sorted, over the whole set."""
    width = tag_bytes(len(ids), their_count)
    their_tags = await _swap(channel, partner, ids, their_count, progress)
    own_tags = np.frombuffer(await _receive_tags(channel, partner, len(ids) * width), f"S{width}")
    count = len(np.intersect1d(own_tags, their_tags))
    await channel.send(partner, SharedCount(ids=count))
    return count


async def count_at_partner(
    channel: Channel, lead: Peer, ids: Sequence[str], their_count: int, progress: Callable[[float], None]
) -> int:
    """Learns, on the lead's word, how many IDs are shared."""
    their_tags = await _swap(channel, lead, ids, their_count, progress)
    await channel.send(lead, Tags(tags=np.sort(their_tags).tobytes()))
    count: int = (await channel.receive(lead, SharedCount)).ids
    if count > min(len(ids), their_count):
        raise ProtocolError(f"{lead.party} counted more shared IDs than there can be.")
    return count


async def _swap(
    channel: Channel, peer: Peer, ids: Sequence[str], their_count: int, progress: Callable[[float], None]
) -> NDArray[np.bytes_]:
    """Sends this party's blinded IDs, and returns the tags of the peer's."""
    secret, width, tags = ristretto.random_scalar(), tag_bytes(len(ids), their_count), bytearray()
    for own, their_size in _rounds(_shuffle(len(ids)), their_count, progress):
        await channel.send(peer, Blinded(points=_blind(secret, ids, own)))
        tags += _tag(secret, (await channel.receive(peer, Blinded)).points, their_size, width, peer)
    return np.frombuffer(tags, f"S{width}")


def tag_bytes(own_count: int, their_count: int) -> int:
    """Enough that the chance of any false match, over all pairs of IDs, is below 2^-40."""
    return -(-(STATISTICAL_BITS + (own_count * their_count).bit_length()) // 8)


def _shuffle(count: int) -> NDArray[np.int64]:
    """A secret order. In any other, a shared ID's place would tell the peer something of the IDs around it."""
    return np.argsort(np.frombuffer(secrets.token_bytes(8 * count), np.uint64))


def _rounds(
    order: NDArray[np.int64], their_count: int, progress: Callable[[float], None]
) -> Iterator[tuple[NDArray[np.int64], int]]:
    """For each round, the IDs that this party sends and the number that the peer does."""
    longest = max(len(order), their_count)
    for start in range(0, longest, CHUNK):
        end = start + CHUNK
        yield order[start:end], max(0, min(end, their_count) - start)
        progress((min(end, len(order)) + min(end, their_count)) / (len(order) + their_count))


def _blind(secret: bytes, ids: Sequence[str], chosen: NDArray[np.int64]) -> bytes:
    return b"".join(ristretto.multiply(secret, ristretto.hash_to_group(ids[i].encode())) for i in chosen.tolist())


def _tag(secret: bytes, points: bytes, count: int, width: int, sender: Peer) -> bytes:
    if len(points) != count * POINT_BYTES:
        raise ProtocolError(f"{sender.party} sent {len(points):,} bytes where {count:,} blinded IDs were due.")
    try:
        products = [ristretto.multiply(secret, points[i : i + POINT_BYTES]) for i in range(0, len(points), POINT_BYTES)]
    except ValueError:
        raise ProtocolError(f"{sender.party} sent a blinded ID that is not a point of the group.") from None
    return b"".join(hashlib.sha256(b"ninefold ecdh tag 1" + product).digest()[:width] for product in products)


async def _receive_tags(channel: Channel, partner: Peer, size: int) -> bytes:
    tags = (await channel.receive(partner, Tags)).tags
    if len(tags) != size:
        raise ProtocolError(f"{partner.party} sent {len(tags):,} bytes of tags where {size:,} were due.")
    return tags


def _places(shared: SharedPlaces, own_count: int, their_count: int, lead: Peer) -> NDArray[np.int64]:
    count, spare = divmod(len(shared.places), 4)
    if spare or count > min(own_count, their_count):
        raise ProtocolError(f"{lead.party} sent a list of shared IDs of an impossible length.")
    places = np.frombuffer(shared.places, "<u4").astype(np.int64)
    if (np.diff(places) <= 0).any() or (places >= own_count).any():
        raise ProtocolError(f"{lead.party} named a shared ID twice, out of order, or that this party never sent.")
    return places
