"""A file under a fresh key, by the STREAM construction (Hoang et al., CRYPTO 2015) with AES-256-GCM.

    MAGIC | the ID of the wrapping key | the file's key, wrapped by RFC 3394 | segments

Each segment's nonce holds its number and whether it is the last, and its associated data the file's name. So a file can
be read from any place, and one that was cut, altered, reordered or moved does not open.
"""

import errno
import io
import secrets
from collections.abc import Callable
from typing import Any, BinaryIO

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import keywrap
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from ninefold.errors import Damaged

MAGIC = b"ninefold sealed 1\n"
SEGMENT_BYTES = 1 << 16
KEY_BYTES, KEY_ID_BYTES = 32, 8

_WRAPPED_BYTES, _TAG_BYTES = KEY_BYTES + 8, 16
_HEADER_BYTES = len(MAGIC) + KEY_ID_BYTES + _WRAPPED_BYTES
_STORED_BYTES = SEGMENT_BYTES + _TAG_BYTES
_SEGMENTS_A_READ = 128


def _nonce(number: int, *, last: bool) -> bytes:
    return number.to_bytes(11) + bytes([last])


class SealedWriter(io.BufferedIOBase):
    def __init__(self, file: BinaryIO, name: str, key_id: bytes, wrapping_key: bytes) -> None:
        key = secrets.token_bytes(KEY_BYTES)
        self._file, self._name, self._cipher = file, name.encode(), AESGCM(key)
        self._held, self._segments = bytearray(), 0
        file.write(MAGIC + key_id + keywrap.aes_key_wrap(wrapping_key, key))

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._segments * SEGMENT_BYTES + len(self._held)

    def write(self, content: Any) -> int:
        if not (size := memoryview(content).nbytes):
            return 0
        rest = memoryview(content).cast("B")
        while len(rest) > (room := SEGMENT_BYTES - len(self._held)):  # a full segment may yet be the last
            self._seal(self._held + rest[:room] if self._held else rest[:room], last=False)
            self._held, rest = bytearray(), rest[room:]
        self._held += rest
        return size

    def finish(self) -> None:
        self._seal(self._held, last=True)

    def _seal(self, segment: bytearray | memoryview, *, last: bool) -> None:
        self._file.write(self._cipher.encrypt(_nonce(self._segments, last=last), segment, self._name))
        self._segments += 1


class SealedReader(io.BufferedIOBase):
    """It gives no byte, and no end of the file, that it has not checked.

    Only the last segment vouches for the file's size, and a read need not reach it. So opening checks that segment.
    """

    def __init__(self, file: BinaryIO, name: str, wrapping_key: Callable[[bytes], bytes]) -> None:
        self._file, self._name, self._place = file, name, 0
        header, stored = file.read(_HEADER_BYTES), file.seek(0, io.SEEK_END) - _HEADER_BYTES
        self._last = (stored - 1) // _STORED_BYTES
        self._size = stored - (self._last + 1) * _TAG_BYTES
        if not header.startswith(MAGIC) or stored < _TAG_BYTES or self._size < self._last * SEGMENT_BYTES:
            raise Damaged(name)
        try:
            key = keywrap.aes_key_unwrap(wrapping_key(header[len(MAGIC) : -_WRAPPED_BYTES]), header[-_WRAPPED_BYTES:])
        except keywrap.InvalidUnwrap:
            raise Damaged(name) from None
        self._cipher = AESGCM(key)
        file.seek(_HEADER_BYTES + self._last * _STORED_BYTES)
        self._held = self._last, self._open(self._last, memoryview(file.read(_STORED_BYTES)))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._file.close()
        super().close()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        place = offset + {io.SEEK_SET: 0, io.SEEK_CUR: self._place, io.SEEK_END: self._size}[whence]
        if place < 0:
            raise OSError(errno.EINVAL, "Cannot seek before the start of a file")
        self._place = place
        return place

    def read(self, size: int | None = -1) -> bytes:
        parts: list[memoryview] = []
        self._take(self._size if size is None or size < 0 else size, parts.append)
        return b"".join(parts)

    def readinto(self, buffer: Any) -> int:
        free = whole = memoryview(buffer).cast("B") if len(buffer) else memoryview(bytearray())

        def fill(part: memoryview) -> None:
            nonlocal free
            free[: len(part)], free = part, free[len(part) :]

        self._take(len(whole), fill)
        return len(whole) - len(free)

    def _take(self, size: int, use: Callable[[memoryview], None]) -> None:
        start, stop = min(self._place, self._size), min(self._place + size, self._size)
        first, last = (min(place // SEGMENT_BYTES, self._last) for place in (start, max(start, stop - 1)))
        stored = memoryview(b"")
        for number in range(first, last + 1):
            if number != self._held[0]:
                if not stored:
                    self._file.seek(_HEADER_BYTES + number * _STORED_BYTES)
                    stored = memoryview(self._file.read(min(last + 1 - number, _SEGMENTS_A_READ) * _STORED_BYTES))
                self._held = number, self._open(number, stored[:_STORED_BYTES])
            stored, begin = stored[_STORED_BYTES:], number * SEGMENT_BYTES
            use(memoryview(self._held[1])[max(start - begin, 0) : stop - begin])
        self._place += stop - start

    def _open(self, number: int, segment: memoryview) -> bytes:
        try:
            return self._cipher.decrypt(_nonce(number, last=number == self._last), segment, self._name.encode())
        except InvalidTag:
            raise Damaged(self._name) from None
