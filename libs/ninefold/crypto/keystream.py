"""Random numbers that only a key's holder can foresee, and that it can draw again: AES-256 in counter mode."""

import hmac

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from numpy.typing import NDArray


def derive(key: bytes, *context: bytes | memoryview | str | float) -> bytes:
    """A key for one use. No two different contexts give the same."""
    mac = hmac.new(key, digestmod="sha256")
    for part in context:
        content = part if isinstance(part, bytes | memoryview) else str(part).encode()
        mac.update(memoryview(content).nbytes.to_bytes(8))
        mac.update(content)
    return mac.digest()


def words(key: bytes, count: int) -> NDArray[np.uint64]:
    stream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
    return np.frombuffer(stream.update(bytes(8 * count)), "<u8")


def words_at(key: bytes, first: NDArray[np.uint64], second: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Two words for each pair of numbers, which together are the counter."""
    counters = np.stack([first, second], axis=1).astype("<u8")
    blocks = Cipher(algorithms.AES(key), modes.ECB()).encryptor().update(counters.tobytes())
    return np.frombuffer(blocks, "<u8").reshape(-1, 2)
