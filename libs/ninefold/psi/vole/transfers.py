"""Oblivious transfer of random pads: one side gets two for each transfer, and the other the one that it chose.

A few base transfers come from ristretto255 (Chou and Orlandi, Latincrypt 2015). Any number more come from 128 of those
with the roles turned round (Ishai, Kilian, Nissim and Petrank, Crypto 2003).
"""

import numpy as np
from numpy.typing import NDArray

from ninefold.crypto.cmac import BLOCK_BYTES, Blocks
from ninefold.errors import ProtocolError
from ninefold.psi import ristretto
from ninefold.psi.ristretto import POINT_BYTES
from ninefold.psi.vole.blocks import SECRETS_A_KEY, Generator, derive_key, hash_in_groups, random_blocks, received
from ninefold.stage.channel import Channel, Peer
from ninefold.v1.psi_pb2 import TransferMatrix, TransferPoints

Bits = NDArray[np.uint8]


async def offer_base(channel: Channel, peer: Peer, count: int) -> list[tuple[Generator, Generator]]:
    """Learns both generators of each transfer, and nothing of the peer's choices."""
    secret = ristretto.random_scalar()
    first = ristretto.multiply_base(secret)
    await channel.send(peer, TransferPoints(points=first))
    square, pairs = ristretto.multiply(secret, first), []
    for number, answer in enumerate(await _points(channel, peer, count)):
        shared = ristretto.multiply(secret, answer)
        both = shared, ristretto.subtract(shared, square)
        pairs.append((_generator(number, first, answer, both[0]), _generator(number, first, answer, both[1])))
    return pairs


async def choose_base(channel: Channel, peer: Peer, choices: Bits) -> list[Generator]:
    """Learns the chosen generator of each transfer, and nothing of the other."""
    (first,) = await _points(channel, peer, 1)
    answers, generators = [], []
    for number, choice in enumerate(choices):
        secret = ristretto.random_scalar()
        point = ristretto.multiply_base(secret)
        answers.append((point, ristretto.add(point, first))[choice])
        generators.append(_generator(number, first, answers[-1], ristretto.multiply(secret, first)))
    await channel.send(peer, TransferPoints(points=b"".join(answers)))
    return generators


async def choose(
    channel: Channel, peer: Peer, base: list[tuple[Generator, Generator]], count: int, seed: bytes
) -> tuple[Bits, Blocks]:
    """Learns random choices, and their pads. It offered the base transfers. `count` is a multiple of 128."""
    choices = random_blocks(count // 128)
    zeros, ones = (np.stack([pair[side].draw(count // 128) for pair in base]) for side in (0, 1))
    await channel.send(peer, TransferMatrix(columns=(zeros ^ ones ^ choices).tobytes()))
    return bits_of(choices), _pads(transposed(zeros), seed)


async def offer(channel: Channel, peer: Peer, base: list[Generator], secret: Blocks, count: int, seed: bytes) -> Blocks:
    """Learns the pads for choice 0, and those for choice 1. `secret` holds its choices in the base transfers."""
    masked = received((await channel.receive(peer, TransferMatrix)).columns, peer, 128, count // 128)
    chosen = np.stack([generator.draw(count // 128) for generator in base])
    rows = transposed(chosen ^ masked * bits_of(secret)[:, None, None])
    return np.stack([_pads(rows, seed), _pads(rows ^ secret, seed)])


def _pads(rows: Blocks, seed: bytes) -> Blocks:
    bounds = np.append(np.arange(0, len(rows), SECRETS_A_KEY), len(rows))
    return hash_in_groups(derive_key("transfer", seed), rows, bounds)


def bits_of(blocks: Blocks) -> Bits:
    return np.unpackbits(blocks.reshape(-1).view(np.uint8), bitorder="little")


def transposed(columns: Blocks) -> Blocks:
    bits = bits_of(columns).reshape(BLOCK_BYTES, 8, -1)
    octets = np.bitwise_or.reduce(bits << np.arange(8, dtype=np.uint8)[:, None], axis=1)
    return np.ascontiguousarray(octets.T).view(np.uint64)


def _generator(number: int, first: bytes, answer: bytes, shared: bytes) -> Generator:
    return Generator(derive_key("base transfer", number.to_bytes(4), first, answer, shared))


async def _points(channel: Channel, peer: Peer, count: int) -> list[bytes]:
    raw = (await channel.receive(peer, TransferPoints)).points
    points = [
        raw[start : start + POINT_BYTES] for start in range(0, min(len(raw), (count + 1) * POINT_BYTES), POINT_BYTES)
    ]
    if len(points) != count or not all(map(ristretto.is_point, points)):
        raise ProtocolError(f"{peer.party} sent something other than the {count} points of the group that were due.")
    return points
