"""Arrays of 128-bit blocks, with a generator and hashes that work on them in bulk."""

import hashlib
import itertools
import secrets

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from ninefold.crypto.cmac import BLOCK_BYTES, Blocks, aes, encrypt
from ninefold.errors import ProtocolError
from ninefold.stage.channel import Peer

SECRETS_A_KEY = 256
"""One guess can be tried against all secrets that were hashed under one key."""


def random_blocks(count: int) -> Blocks:
    return np.frombuffer(secrets.token_bytes(BLOCK_BYTES * count), np.uint64).reshape(count, 2).copy()


def received(raw: bytes, sender: Peer, *shape: int) -> Blocks:
    """Reads a peer's bytes as blocks of the expected shape."""
    if len(raw) != (due := BLOCK_BYTES * int(np.prod(shape))):
        raise ProtocolError(f"{sender.party} sent {len(raw):,} bytes where {due:,} were due.")
    return np.frombuffer(raw, np.uint64).reshape(*shape, 2)


def derive_key(purpose: str, *parts: bytes) -> bytes:
    """The parts must have lengths that their purpose fixes."""
    return hashlib.sha256(b"ninefold vole 1 %b\0%b" % (purpose.encode(), b"".join(parts))).digest()[:BLOCK_BYTES]


class Generator:
    """AES in counter mode. Each draw goes on where the last ended."""

    def __init__(self, key: bytes) -> None:
        self._cipher = Cipher(algorithms.AES(key), modes.CTR(bytes(BLOCK_BYTES))).encryptor()

    def draw(self, count: int) -> Blocks:
        return np.frombuffer(self._cipher.update(bytes(BLOCK_BYTES * count)), np.uint64).reshape(count, 2)


class Hash:
    """π(x) ⊕ x, with AES under a public key taken as a random permutation π (Guo, Katz, Wang and Yu, S&P 2020)."""

    def __init__(self, key: bytes) -> None:
        self._cipher = aes(key)

    def __call__(self, blocks: Blocks) -> Blocks:
        hashes = encrypt(self._cipher, blocks)
        hashes ^= blocks
        return hashes


def hash_in_groups(seed: bytes, blocks: Blocks, bounds: NDArray[np.intp]) -> Blocks:
    """Applies `Hash` with a key for each group, so that a guess serves one group only (Guo et al., Crypto 2020)."""
    keys, plain = Generator(seed).draw(len(bounds) - 1).view("V16").ravel().tolist(), blocks.tobytes()
    spans = itertools.pairwise((BLOCK_BYTES * bounds).tolist())
    groups = (aes(key).update(plain[start:end]) for key, (start, end) in zip(keys, spans, strict=True) if start < end)
    return np.frombuffer(b"".join(groups), np.uint64).reshape(-1, 2) ^ blocks
