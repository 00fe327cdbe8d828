"""AES-CMAC (RFC 4493) of many short texts at once. One call of the cipher takes a block of each."""

import numpy as np
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext, algorithms, modes
from cryptography.hazmat.primitives.cmac import CMAC
from numpy.typing import NDArray

Blocks = NDArray[np.uint64]
"""The last axis holds a block's low and high word, or those of two blocks side by side."""
BLOCK_BYTES = 16

_TEXTS_AT_ONCE = 1 << 14
_LONG = 1024
"""A text of more bytes is quicker by itself."""
_GOES_ON = BLOCK_BYTES + 1


def aes(key: bytes) -> CipherContext:
    return Cipher(algorithms.AES(key), modes.ECB()).encryptor()


def encrypt(cipher: CipherContext, blocks: Blocks) -> Blocks:
    output = np.empty(blocks.nbytes + BLOCK_BYTES, np.uint8)  # the library wants a block to spare
    cipher.update_into(np.ascontiguousarray(blocks).reshape(-1).view(np.uint8).data, output.data)
    return output[: blocks.nbytes].view(np.uint64).reshape(blocks.shape)


def cmac(key: bytes, data: NDArray[np.uint8], bounds: NDArray[np.int32]) -> Blocks:
    """A block for each text. `bounds` says where in `data` each starts, and where the last ends."""
    cipher, lengths = aes(key), np.diff(bounds)
    (masks, endings), tags = _last_blocks(cipher), np.empty((len(lengths), 2), np.uint64)
    for first in range(0, len(lengths), _TEXTS_AT_ONCE):
        some = slice(first, min(first + _TEXTS_AT_ONCE, len(lengths)))
        texts, starts = data[bounds[some.start] : bounds[some.stop]], bounds[some] - bounds[first]
        if 0 < lengths[first] <= _LONG and (lengths[some] == lengths[first]).all():
            tags[some] = _of_one_length(cipher, endings, texts.reshape(len(starts), -1))
        else:
            _of_any_lengths(cipher, masks, endings, texts, starts, lengths[some], tags[some])
    for row in np.flatnonzero(lengths > _LONG):
        alone = CMAC(algorithms.AES(key))
        alone.update(data[bounds[row] : bounds[row + 1]].tobytes())
        tags[row] = np.frombuffer(alone.finalize(), np.uint64)
    return tags


def _of_one_length(cipher: CipherContext, endings: Blocks, texts: NDArray[np.uint8]) -> Blocks:
    """A quicker path for texts of equal length, as most IDs are."""
    count, length = texts.shape
    blocks = np.zeros((-(-length // BLOCK_BYTES), count, 2), np.uint64)
    for block, start in zip(blocks, range(0, length, BLOCK_BYTES), strict=True):
        item = f"V{min(BLOCK_BYTES, length - start)}"
        np.ndarray(count, item, block, 0, (BLOCK_BYTES,))[:] = np.ndarray(count, item, texts, start, (length,))
    for word, ending in enumerate(endings[(length - 1) % BLOCK_BYTES + 1]):
        blocks[-1, :, word] ^= ending
    state = encrypt(cipher, blocks[0])
    for block in blocks[1:]:
        state = encrypt(cipher, state ^ block)
    return state


def _of_any_lengths(
    cipher: CipherContext,
    masks: Blocks,
    endings: Blocks,
    texts: NDArray[np.uint8],
    starts: NDArray[np.int32],
    lengths: NDArray[np.int32],
    tags: Blocks,
) -> None:
    """Fills in the tags of all but the long ones."""
    windows = np.ndarray(len(texts) + 1, f"V{BLOCK_BYTES}", np.append(texts, np.zeros(BLOCK_BYTES, np.uint8)), 0, (1,))
    rows = np.flatnonzero(lengths <= _LONG)
    starts, left, state = starts[rows], lengths[rows], np.zeros((len(rows), 2), np.uint64)
    while len(rows):
        taken = np.minimum(left, _GOES_ON).astype(np.intp)
        state ^= windows[starts].view(np.uint64).reshape(-1, 2) & masks.take(taken, axis=0)
        state = encrypt(cipher, state ^ endings.take(taken, axis=0))
        if (ended := taken < _GOES_ON).any():
            tags.view(windows.dtype)[rows[ended], 0] = state.view(windows.dtype)[ended, 0]
            going = np.flatnonzero(~ended)
            rows, starts, left, state = rows[going], starts[going], left[going], state.take(going, axis=0)
        starts, left = starts + BLOCK_BYTES, left - BLOCK_BYTES


def _last_blocks(cipher: CipherContext) -> tuple[Blocks, Blocks]:
    """By the bytes that are left of a text: which of the block's bits are its own, and its padding and subkey."""
    whole = _doubled(int.from_bytes(cipher.update(bytes(BLOCK_BYTES))))
    endings = [_doubled(whole) ^ (1 << (127 - 8 * length)) for length in range(BLOCK_BYTES)] + [whole, 0]
    masks = (b"\xff" * min(length, BLOCK_BYTES) for length in range(_GOES_ON + 1))
    return (
        np.frombuffer(b"".join(mask.ljust(BLOCK_BYTES, b"\0") for mask in masks), np.uint64).reshape(-1, 2),
        np.frombuffer(b"".join(ending.to_bytes(BLOCK_BYTES) for ending in endings), np.uint64).reshape(-1, 2),
    )


def _doubled(block: int) -> int:
    return (block << 1) % (1 << 128) ^ (block >> 127) * 0x87
