"""Arrays of 128-bit blocks, and the generator and the hashes that AES makes of them in bulk."""

import hashlib
import secrets

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray

from ninefold.errors import ProtocolError
from ninefold.work.channel import Peer

Blocks = NDArray[np.uint64]
"""The last axis holds a block's low and high word, or those of two blocks side by side."""
BLOCK_BYTES = 16


def random_blocks(count: int) -> Blocks:
    return np.frombuffer(secrets.token_bytes(BLOCK_BYTES * count), np.uint64).reshape(count, 2).copy()


def received(raw: bytes, sender: Peer, *shape: int) -> Blocks:
    """A partner's bytes as that many blocks."""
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
    """Hashes from AES under a public key, taken as a random permutation π (Guo, Katz, Wang and Yu, S&P 2020)."""

    def __init__(self, key: bytes) -> None:
        self._cipher = Cipher(algorithms.AES(key), modes.ECB()).encryptor()

    def __call__(self, blocks: Blocks) -> Blocks:
        """π(x) ⊕ x, which is correlation robust."""
        hashes = self._permute(blocks)
        hashes ^= blocks
        return hashes

    def tweaked(self, blocks: Blocks, tweaks: Blocks) -> Blocks:
        """π(π(x) ⊕ i) ⊕ π(x), which is correlation robust for each tweak i apart."""
        inner = self._permute(blocks)
        return self._permute(inner ^ tweaks) ^ inner

    def _permute(self, blocks: Blocks) -> Blocks:
        output = np.empty(blocks.nbytes + BLOCK_BYTES, np.uint8)  # the library wants a block to spare
        self._cipher.update_into(np.ascontiguousarray(blocks).reshape(-1).view(np.uint8).data, output.data)
        return output[: blocks.nbytes].view(np.uint64).reshape(blocks.shape)
